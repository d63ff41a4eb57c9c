//! What each writer's names say: the function, its file, its tier and its kind.

use crate::profile::{CodeCategory, Function, FunctionKind, FunctionTag};
use crate::runtime::literals::LiteralPolicy;

pub struct ParsedSymbol {
    pub function: Function,
    pub tier: Option<&'static str>,
    pub part: FrameRole,
}

/// What the code means to a stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameRole {
    Ordinary,
    /// It only calls the interpreter, in order to name that one's frame.
    Trampoline,
    /// The bottom of a guest task's own stack.
    Root,
}

const INTERPRETER: &str = "interpreter";

pub fn parse_symbol(text: &str, literals: LiteralPolicy) -> ParsedSymbol {
    let other_writers =
        [parse_python, parse_ruby, parse_dotnet, parse_erlang, parse_php, parse_wasmtime];
    parse_javascriptcore(text, literals)
        .or_else(|| parse_v8(text, literals))
        .or_else(|| other_writers.iter().find_map(|parse| parse(text)))
        .unwrap_or_else(|| method(text, "jit"))
}

fn of_kind(name: &str, kind: FunctionKind, tier: Option<&'static str>) -> ParsedSymbol {
    let name = if name.is_empty() { "(anonymous)" } else { name };
    ParsedSymbol {
        function: Function::new(name, kind, CodeCategory::Generated),
        tier,
        part: FrameRole::Ordinary,
    }
}

fn method(name: &str, tier: &'static str) -> ParsedSymbol {
    of_kind(name, FunctionKind::Method, Some(tier))
}

fn stub(name: &str) -> ParsedSymbol {
    of_kind(name, FunctionKind::Stub, None)
}

fn pic(name: &str, state: &str) -> ParsedSymbol {
    let label = of_kind(name, FunctionKind::Pic, None);
    ParsedSymbol {
        function: label.function.with_role(FunctionTag::Dispatch(state.to_owned())),
        ..label
    }
}

impl ParsedSymbol {
    fn with_file(mut self, file: &str) -> Self {
        self.function.file = Some(file.to_owned());
        self
    }

    fn with_signature(mut self, signature: String) -> Self {
        self.function.signature = Some(signature);
        self
    }

    /// `place` is a file with a line, and perhaps a column, which keep anonymous functions apart.
    fn at(self, place: &str) -> Self {
        let (file, _) = split_position(place);
        self.with_file(file)
            .with_signature(format!(" {}", place.rsplit('/').next().unwrap_or(place)))
    }
}

/// Splits `FILE:LINE:COLUMN` before the first of the trailing numbers.
fn split_position(location: &str) -> (&str, &str) {
    let mut file = location;
    while let Some((rest, last)) = file.rsplit_once(':')
        && last.parse::<i64>().is_ok()
    {
        file = rest;
    }
    location.split_at(file.len())
}

/// The pattern of a regular expression is a literal.
fn parse_regular_expression(pattern: &str, literals: LiteralPolicy) -> ParsedSymbol {
    method(&format!("(regular expression {})", literals.format_text(pattern)), "regexp")
}

/// `py::Cart.total:/app/cart.py`
fn parse_python(text: &str) -> Option<ParsedSymbol> {
    let (name, file) = text.strip_prefix("py::")?.split_once(':')?;
    Some(ParsedSymbol { part: FrameRole::Trampoline, ..method(name, INTERPRETER).with_file(file) })
}

/// `[JIT] total@/app/cart.rb:7` and `zjit::total@/app/cart.rb:7`
fn parse_ruby(text: &str) -> Option<ParsedSymbol> {
    let (rest, tier) = [("[JIT] ", "yjit"), ("zjit::", "zjit")]
        .into_iter()
        .find_map(|(prefix, tier)| Some((text.strip_prefix(prefix)?, tier)))?;
    // The unary operators are called `+@` and `-@`.
    let split =
        rest.find("@@").map(|rest| rest + 1).filter(|&value| value == 2).or_else(|| rest.find('@'));
    Some(
        split.map_or_else(
            || stub(rest),
            |value| method(&rest[..value], tier).at(&rest[value + 1..]),
        ),
    )
}

/// `JSC-FTL: total#BAnwMZ`
fn parse_javascriptcore(text: &str, literals: LiteralPolicy) -> Option<ParsedSymbol> {
    let (kind, rest) = text.strip_prefix("JSC-")?.split_once(": ")?;
    let tier = match kind {
        "Baseline" => "baseline",
        "DFG" => "dfg",
        "FTL" => "ftl",
        "WasmBBQ" => "bbq",
        "WasmOMG" => "omg",
        "YarrJIT" => return Some(parse_regular_expression(rest, literals)),
        "InlineCache" => return Some(pic(rest, "inline cache")),
        _ => return Some(stub(&format!("{kind}: {rest}"))),
    };
    Some(match rest.rsplit_once('#') {
        Some((name, hash)) => method(name, tier).with_signature(format!("#{hash}")),
        None => method(rest, tier),
    })
}

/// `JS:*total /app/cart.js:3:15`, `Builtin:LoadIC` and `BytecodeHandler:Add`
fn parse_v8(text: &str, literals: LiteralPolicy) -> Option<ParsedSymbol> {
    let (tag, rest) = text.split_once(':')?;
    match tag {
        "JS" | "LazyCompile" | "Function" | "Script" | "Eval" => {}
        "BytecodeHandler" => {
            return Some(of_kind(rest, FunctionKind::Interpreter, Some(INTERPRETER)));
        }
        "RegExp" => return Some(parse_regular_expression(rest, literals)),
        "Builtin" if is_v8_inline_cache(rest) => {
            let is_megamorphic = rest.contains("Megamorphic");
            return Some(pic(rest, if is_megamorphic { "megamorphic" } else { "inline cache" }));
        }
        "Builtin" | "Stub" | "Handler" => return Some(stub(rest)),
        _ => return None,
    }
    // V8 14 puts an `o` before the tier of on-stack-replaced code.
    let rest = rest.strip_prefix('o').filter(|rest| rest.starts_with(['*', '+'])).unwrap_or(rest);
    let tiers = [('~', INTERPRETER), ('^', "sparkplug"), ('+', "maglev"), ('*', "turbofan")];
    let marked = tiers.into_iter().find_map(|(mark, tier)| Some((rest.strip_prefix(mark)?, tier)));
    let (rest, tier) = marked.unwrap_or((rest, "jit"));
    // Newer releases mark code that is specialised to its context.
    let rest = rest.trim_start_matches('\'');
    let Some((name, location)) = split_v8_location(rest) else { return Some(method(rest, tier)) };
    let (script, position) = split_position(location);
    let script = literals.format_location(script);
    Some(method(name, tier).at(&format!("{}{position}", script.trim_start_matches("file://"))))
}

/// `IC` ends a word in `LoadIC_Megamorphic` and `LoadICTrampoline`, but not in `EncodeURIComponent`.
fn is_v8_inline_cache(builtin: &str) -> bool {
    builtin.match_indices("IC").any(|(index, _)| {
        !builtin[index + 2..].starts_with(|character: char| character.is_ascii_lowercase())
    })
}

/// Splits `NAME SCRIPT:LINE:COLUMN`, in which both the name and the script may have spaces.
fn split_v8_location(text: &str) -> Option<(&str, &str)> {
    const SCRIPT_PREFIXES: [&str; 6] = [" /", " file:", " node:", " data:", " http:", " https:"];
    let script_start = SCRIPT_PREFIXES.iter().filter_map(|prefix| text.find(prefix)).min();
    let index = script_start.or_else(|| text.rfind(' '))?;
    Some((&text[..index], &text[index + 1..]))
}

/// `int64 [Shop] Shop.Cart::Total(int32)[OptimizedTier1]` and `stub Link<DelegateShuffleThunk>`
fn parse_dotnet(text: &str) -> Option<ParsedSymbol> {
    if let Some(name) = text.strip_prefix("stub ").filter(|name| name.contains('<')) {
        let caches = [("DispatchStub", "monomorphic"), ("ResolveStub", "megamorphic")];
        let cache = caches.into_iter().find(|(mark, _)| name.contains(mark));
        return Some(cache.map_or_else(|| stub(name), |(_, state)| pic(name, state)));
    }
    let (front, back) = text.split_once("::")?;
    let (_, class) = front.rsplit_once("] ")?;
    let end = back.rfind(')')? + 1;
    let (name, signature) = back[..end].split_at(back[..end].find('(')?);
    let tier = match back[end..].trim_matches(['[', ']']) {
        "QuickJitted" => "tier0",
        "InstrumentedTier" | "InstrumentedTierOptimized" => "instrumented",
        "OptimizedTier1" => "tier1",
        "OptimizedTier1OSR" => "osr",
        "Optimized" => "optimized",
        "MinOptJitted" => "unoptimized",
        "PreJIT" | "ReadyToRun" => "precompiled",
        _ => "jit",
    };
    Some(method(&format!("{class}.{name}"), tier).with_signature(signature.to_owned()))
}

/// `cart:total/1` and `global::call_bif_shared`, with a `$` in front in a perf map.
fn parse_erlang(text: &str) -> Option<ParsedSymbol> {
    let name = text.strip_prefix('$').unwrap_or(text);
    if name.starts_with("global::")
        || name.ends_with("::codeHeader")
        || name.ends_with("::codeFooter")
    {
        return Some(stub(name));
    }
    let name = name.strip_suffix("-CodeInfoPrologue").unwrap_or(name);
    let (function, arity) = name.rsplit_once('/')?;
    let part =
        if name == "erts_beamasm:normal_exit/0" { FrameRole::Root } else { FrameRole::Ordinary };
    let is_erlang = function.contains(':') && arity.parse::<u8>().is_ok();
    is_erlang.then(|| ParsedSymbol { part, ..method(name, "jit") })
}

/// `JIT$total`, `TRACE-2$total$14` and the stub `JIT$$leave_function`
fn parse_php(text: &str) -> Option<ParsedSymbol> {
    let (tag, rest) = text.split_once('$')?;
    match rest.strip_prefix('$') {
        Some(name) if tag == "JIT" => Some(stub(name)),
        None if tag == "JIT" => Some(method(rest, "jit")),
        _ => tag
            .starts_with("TRACE-")
            .then(|| method(rest.split('$').next().unwrap_or(rest), "trace")),
    }
}

/// `wasm[0]::array_to_wasm_trampoline[1]`. Functions have their own names.
fn parse_wasmtime(text: &str) -> Option<ParsedSymbol> {
    (text.contains("]::") && text.contains("_trampoline")).then(|| stub(text))
}
