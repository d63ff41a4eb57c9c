//! All the code that there is: the builtins, and what lies in each isolate's code pages.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::code::{Code, Header, Source, Tier};
use super::function::{self, Functions};
use super::pages::{Pages, read_words};
use super::vm::Vm;
use crate::arch::Address;
use crate::profile::{Constituent, Function};

pub fn list(vm: &Arc<Vm>) -> Vec<Constituent> {
    let constituent = |function: Function, tier: Option<&str>, code: Range<Address>| Constituent {
        tier: tier.map(str::to_owned),
        ..Constituent::new(function, code.start.0..code.end.0)
    };
    let builtins = vm.builtins.all.iter().map(|builtin| {
        let ((function, tier), start) =
            (vm.builtins.describe(builtin), vm.builtins.code.start + builtin.offset.into());
        constituent(function, tier, start..start + builtin.size.into())
    });
    let mut zone: Vec<_> = builtins.collect();
    for pages in Pages::read_for_each_isolate(vm) {
        let (owners, mut functions) = (find_owners(vm, &pages), Functions::default());
        for header in read_headers(vm, &pages) {
            let source = match header.get_tier(vm) {
                Tier::Sparkplug => owners
                    .get(&header.object)
                    .and_then(|&owner| functions.get_by_shared_info(vm, owner))
                    .map(Source::Function),
                Tier::Maglev | Tier::TurboFan => {
                    Source::read_optimised(vm, &header, &mut functions)
                }
                _ => Some(Source::None),
            };
            // Without a function, it is dead.
            if let Some(Code { info, header, .. }) =
                source.map(|source| Code::new(vm, header, source))
            {
                zone.push(constituent(info.function.function.clone(), info.tier, header.code));
            }
        }
    }
    zone
}

pub fn read_headers(vm: &Vm, pages: &Pages) -> Vec<Header> {
    let mut headers = Vec::new();
    for page in pages.all.iter().filter(|page| page.is_code) {
        let bytes = page.read(vm).unwrap_or_default();
        headers.extend(
            Header::list_starts(vm, page.area.start, &bytes)
                .filter_map(|start| Header::read_at(vm, start)),
        );
    }
    headers
}

/// The shared function info of each code or bytecode, since Sparkplug's code does not say whose it is.
fn find_owners(vm: &Vm, pages: &Pages) -> HashMap<Address, Address> {
    let map = pages
        .read_root_maps(vm)
        .find(|&(_, kind)| kind == vm.layout.types.shared)
        .map(|(map, _)| map);
    let mut owners = HashMap::default();
    for page in pages.all.iter().filter(|page| !page.is_young && !page.is_code) {
        let bytes = page.read(vm).unwrap_or_default();
        let pairs = read_words(&bytes)
            .zip(read_words(bytes.get(function::SHARED_DATA as usize..).unwrap_or_default()));
        let found = pairs.zip(0..).filter(|&((first, _), _)| Some(first) == map);
        owners.extend(
            found.map(|((_, data), index)| (data.offset(-1), page.area.start + 8 * index + 1)),
        );
    }
    owners
}
