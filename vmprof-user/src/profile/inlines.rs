//! Functions such as `Cart.total (+ inlined price)`, whose samples cannot be divided between a
//! method and the methods that are inlined into it.

use super::{Function, FunctionTag};

/// Begins the suffix of such a function's name, which ends in `)`.
pub const INLINES_PREFIX: &str = " (+ inlined ";
/// Bounds the size of a record, whatever the target claims to have inlined.
const MAX_INLINES: usize = 1024;

impl Function {
    /// The full names of the inlined methods that may own some of this function's samples.
    pub fn inlines(&self) -> &[String] {
        match &self.tag {
            Some(FunctionTag::Inlines(names)) => names,
            _ => &[],
        }
    }

    /// The name without its `(+ inlined …)` suffix.
    pub fn base_name(&self) -> &str {
        if self.inlines().is_empty() {
            return &self.name;
        }
        self.name.split_once(INLINES_PREFIX).map_or(&self.name, |(base_name, _)| base_name)
    }

    /// Returns the function of the method alone, which equals `self` if it has no inlines.
    pub fn to_base(&self) -> Self {
        Self {
            name: self.base_name().to_owned(),
            signature: self.signature.clone(),
            file: self.file.clone(),
            module: self.module.clone(),
            kind: self.kind,
            section: self.section,
            tag: self.tag.as_ref().filter(|_| self.inlines().is_empty()).cloned(),
        }
    }

    /// Appends the `names` that are not yet among the inlines, and updates the suffix of the name.
    /// Returns whether any was new.
    pub fn add_inlines<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let mut new_names: Vec<&str> = Vec::new();
        for name in names {
            let is_listed = self.inlines().iter().any(|listed| listed == name);
            let has_capacity = self.inlines().len() + new_names.len() < MAX_INLINES;
            if has_capacity && !is_listed && !new_names.contains(&name) {
                new_names.push(name);
            }
        }
        if new_names.is_empty() {
            return false;
        }
        self.name.truncate(self.base_name().len());
        let mut inlines = match self.tag.take() {
            Some(FunctionTag::Inlines(inlines)) => inlines,
            _ => Vec::new(),
        };
        inlines.extend(new_names.into_iter().map(str::to_owned));
        self.name.push_str(&format_suffix(&inlines));
        self.tag = Some(FunctionTag::Inlines(inlines));
        true
    }
}

/// Names two inlined methods, or else the first with a count, to leave room in a report's column.
fn format_suffix(inlines: &[String]) -> String {
    match inlines {
        [] => String::new(),
        [only] => format!("{INLINES_PREFIX}{})", shorten_name(only)),
        [first, second] if shorten_name(first) != shorten_name(second) => {
            format!("{INLINES_PREFIX}{}, {})", shorten_name(first), shorten_name(second))
        }
        [first, rest @ ..] => {
            format!("{INLINES_PREFIX}{} and {} more)", shorten_name(first), rest.len())
        }
    }
}

/// Removes the package and, unless the method is a constructor, the class.
fn shorten_name(name: &str) -> &str {
    let unqualified = name.strip_suffix(".<init>").unwrap_or(name);
    unqualified.rfind('.').map_or(name, |dot| &name[dot + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{CodeCategory, FunctionKind};

    #[test]
    fn suffix_names_the_first_inlines_and_counts_the_rest() {
        let base = Function {
            signature: Some("(J)J".to_owned()),
            ..Function::new("a.Cart.total", FunctionKind::Method, CodeCategory::Generated)
        };
        let mut function = base.clone();
        assert!(!function.add_inlines([]));
        assert_eq!(function, base);

        assert!(function.add_inlines(["a.Cart.hash", "a.Cart.hash"]));
        assert_eq!(function.full_name(), "a.Cart.total(J)J (+ inlined hash)");
        assert!(!function.add_inlines(["a.Cart.hash"]));

        assert!(function.add_inlines(["a.Item.<init>"]));
        assert_eq!(function.name, "a.Cart.total (+ inlined hash, Item.<init>)");

        assert!(function.add_inlines(["a.Item.hash", "a.Item.price"]));
        assert_eq!(function.name, "a.Cart.total (+ inlined hash and 3 more)");
        assert_eq!(function.inlines().len(), 4);
        assert_eq!((function.base_name(), function.to_base()), ("a.Cart.total", base));
    }
}
