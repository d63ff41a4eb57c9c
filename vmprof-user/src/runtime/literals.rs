//! Keeps the target's string literals out of every output, unless the user asks for them.

use std::borrow::Cow;

/// Whether string literals read from a target are written as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LiteralPolicy {
    /// Each literal is replaced with its length.
    #[default]
    Redact,
    Keep,
}

impl LiteralPolicy {
    /// Formats a literal of `char_count` characters. `read_text` is called only if it is kept.
    pub fn format_string(
        self,
        char_count: u64,
        read_text: impl FnOnce() -> Option<String>,
    ) -> Option<String> {
        match self {
            Self::Redact => Some(format_length(char_count)),
            Self::Keep => read_text(),
        }
    }

    /// Formats a literal that has already been read.
    pub fn format_text(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Redact => format_length(text.chars().count() as u64).into(),
            Self::Keep => text.into(),
        }
    }

    /// Formats a property name. One that is not an identifier can only come from a string.
    pub fn format_property(self, name: &str) -> Cow<'_, str> {
        let is_identifier_part =
            |character: char| character.is_alphanumeric() || matches!(character, '_' | '$' | '#');
        let is_identifier = name.chars().all(is_identifier_part)
            && !name.starts_with(|character: char| character.is_ascii_digit());
        if is_identifier { name.into() } else { self.format_text(name) }
    }

    /// Formats the path or URL of a script. A `data:` URL is the script's source, and other URLs
    /// may have credentials or a query.
    pub fn format_location(self, location: &str) -> Cow<'_, str> {
        if self == Self::Keep {
            return location.into();
        }
        if location.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
            return format!("data:{}", self.format_text(&location[5..])).into();
        }
        let Some((scheme, rest)) = location.split_once("://") else { return location.into() };
        let (resource, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
        let authority = resource.split('/').next().unwrap_or_default();
        let resource = &resource[authority.rfind('@').map_or(0, |index| index + 1)..];
        match query.split_at_checked(1) {
            Some((separator, query)) => {
                format!("{scheme}://{resource}{separator}{}", self.format_text(query)).into()
            }
            None => format!("{scheme}://{resource}").into(),
        }
    }
}

fn format_length(char_count: u64) -> String {
    format!("<{char_count} char{}>", if char_count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::LiteralPolicy::{Keep, Redact};

    #[test]
    fn locations_lose_source_credentials_and_query() {
        for (location, expected) in [
            ("/app/cart.js", "/app/cart.js"),
            ("node:internal/fs", "node:internal/fs"),
            ("file:///app/@shop/cart.js", "file:///app/@shop/cart.js"),
            ("data:text/javascript,key='x'", "data:<23 chars>"),
            ("https://me:pw@cdn.test/a.js?key=x", "https://cdn.test/a.js?<5 chars>"),
        ] {
            assert_eq!(Redact.format_location(location), expected);
            assert_eq!(Keep.format_location(location), location);
        }
    }

    #[test]
    fn only_identifiers_are_kept_as_property_names() {
        let names = ["größe", "#private", "me@shop.test", "4111111111111111"];
        let expected = ["größe", "#private", "<12 chars>", "<16 chars>"];
        assert_eq!(names.map(|name| Redact.format_property(name)), expected);
    }
}
