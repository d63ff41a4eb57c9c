package main

import (
	"context"
	"encoding/json"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// printer writes a line of JSON for each profile, with every index looked up.
type printer struct {
	component.StartFunc
	component.ShutdownFunc
}

type object = map[string]any

func newPrinterFactory() exporter.Factory {
	create := func(context.Context, exporter.Settings, component.Config) (xexporter.Profiles, error) {
		return printer{}, nil
	}
	profiles := xexporter.WithProfiles(create, component.StabilityLevelAlpha)
	return xexporter.NewFactory(component.MustNewType("printer"), noConfig, profiles)
}

func (printer) Capabilities() consumer.Capabilities {
	return consumer.Capabilities{}
}

func (printer) ConsumeProfiles(_ context.Context, profiles pprofile.Profiles) error {
	tables := dictionary{profiles.Dictionary()}
	for _, resource := range profiles.ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, profile := range scope.Profiles().All() {
				line := tables.profile(profile)
				line["resource"] = resource.Resource().Attributes().AsRaw()
				line["scope"] = scope.Scope().Name()
				if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

type dictionary struct {
	pprofile.ProfilesDictionary
}

func (d dictionary) profile(profile pprofile.Profile) object {
	samples := []object{}
	for _, sample := range profile.Samples().All() {
		samples = append(samples, object{
			"attributes": d.attributes(sample.AttributeIndices()),
			"values":     sample.Values().AsRaw(),
			"times":      sample.TimestampsUnixNano().AsRaw(),
			"calls":      d.calls(d.StackTable().At(int(sample.StackIndex()))),
		})
	}
	kind := profile.SampleType()
	return object{
		"kind":     d.text(kind.TypeStrindex()) + "/" + d.text(kind.UnitStrindex()),
		"start":    profile.Time(),
		"duration": profile.DurationNano(),
		"period":   profile.Period(),
		"samples":  samples,
	}
}

// calls are leaf first, with one for each inlined function.
func (d dictionary) calls(stack pprofile.Stack) []object {
	calls := []object{}
	for _, index := range stack.LocationIndices().All() {
		location := d.LocationTable().At(int(index))
		for _, line := range location.Lines().All() {
			function := d.FunctionTable().At(int(line.FunctionIndex()))
			calls = append(calls, object{
				"name":       d.text(function.NameStrindex()),
				"file":       d.text(function.FilenameStrindex()),
				"line":       line.Line(),
				"module":     d.text(d.MappingTable().At(int(location.MappingIndex())).FilenameStrindex()),
				"attributes": d.attributes(location.AttributeIndices()),
			})
		}
	}
	return calls
}

func (d dictionary) attributes(indices pcommon.Int32Slice) object {
	attributes := object{}
	for _, index := range indices.All() {
		attribute := d.AttributeTable().At(int(index))
		attributes[d.text(attribute.KeyStrindex())] = attribute.Value().AsRaw()
	}
	return attributes
}

func (d dictionary) text(index int32) string {
	return d.StringTable().At(int(index))
}
