//! From linker names to the names in the source.

use cpp_demangle::DemangleOptions;

/// Longer names are left mangled and cut: substitutions can make a name grow exponentially.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub name: String,
    /// A C++ function's parameters.
    pub signature: Option<String>,
}

impl Name {
    pub fn demangle(linker_name: &[u8]) -> Self {
        let text =
            String::from_utf8_lossy(linker_name.get(..MAX_NAME_BYTES).unwrap_or(linker_name));
        if let Ok(rust) = rustc_demangle::try_demangle(&text) {
            return Self { name: format!("{rust:#}"), signature: None };
        }
        // A mangled name has no dot or `@` of its own.
        let mangled = text.split(['.', '@']).next().unwrap_or_default();
        demangle_cpp(mangled)
            .unwrap_or_else(|| Self { name: strip_suffixes(&text).to_owned(), signature: None })
    }
}

/// `f.cold`, `f.isra.0` and `f@@GLIBC_2.34` are all `f`, but Go's `main.run.func1` stays as it is.
fn strip_suffixes(symbol: &str) -> &str {
    const NUMBERED_CLONES: [&str; 10] = [
        "isra",
        "part",
        "constprop",
        "cold",
        "lto_priv",
        "localalias",
        "llvm",
        "__uniq",
        "__part",
        "specialized",
    ];
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    // Go's symbols may have a module's version after an `@`, but only in a path.
    let has_version = !symbol.contains('/');
    let mut name = symbol.split('@').next().filter(|_| has_version).unwrap_or(symbol);
    while let Some((rest, last)) = name.rsplit_once('.') {
        name = match rest.rsplit_once('.') {
            Some((base, kind)) if is_number(last) && NUMBERED_CLONES.contains(&kind) => base,
            _ if matches!(last, "cold" | "localalias") && !rest.contains(['/', '(']) => rest,
            _ => break,
        };
    }
    if name.is_empty() { symbol } else { name }
}

fn demangle_cpp(text: &str) -> Option<Name> {
    let symbol = cpp_demangle::Symbol::new(text.starts_with("_Z").then_some(text)?).ok()?;
    let render = |options: DemangleOptions| {
        let mut text = BoundedWriter(String::new());
        symbol.structured_demangle(&mut text, &options).ok().map(|()| text.0)
    };
    let options = DemangleOptions::new().no_return_type();
    let (name, full) = (render(options.no_params())?, render(options)?);
    let parameters = full.strip_prefix(&name).unwrap_or(&full);
    Some(Name { signature: (!parameters.is_empty()).then(|| parameters.to_owned()), name })
}

struct BoundedWriter(String);

impl std::fmt::Write for BoundedWriter {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 4 * MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_source_names() {
        for (linker_name, name, signature) in [
            ("_ZN9CodeCache9find_blobEPv", "CodeCache::find_blob", Some("(void*)")),
            ("_ZNK4Node2inEj.cold", "Node::in", Some("(unsigned int) const")),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write", None),
            ("pthread_create@@GLIBC_2.34", "pthread_create", None),
            ("copy_page.isra.0", "copy_page", None),
            ("read.part.0.constprop.1.cold", "read", None),
            ("main.threeParts", "main.threeParts", None),
            ("main.part", "main.part", None),
            ("main.init.0", "main.init.0", None),
            ("net/http.(*conn).serve.func1.2", "net/http.(*conn).serve.func1.2", None),
            ("shop/cache.cold", "shop/cache.cold", None),
            ("std.sort.block", "std.sort.block", None),
            ("f", "f", None),
        ] {
            let demangled = Name::demangle(linker_name.as_bytes());
            assert_eq!((&*demangled.name, demangled.signature.as_deref()), (name, signature));
        }
    }
}
