//! Numbers and names as people read them.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::profile::INLINES_PREFIX;

/// Escapes what a terminal would act on, so that a name from the target stays text.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let acts = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    text.chars()
        .map(|character| {
            if acts(character) { character.escape_default().to_string() } else { character.into() }
        })
        .collect()
}

/// Cuts packages to their initials and then, if need be, cuts out the middle. More of the end is
/// kept, where a qualified name has its own part.
pub fn shorten(text: &str, width: usize) -> String {
    // The list of inlined methods is cut before the method's own name.
    if text.width() > width
        && let Some((name, list)) = text.split_once(INLINES_PREFIX)
        && let Some((_, rest)) = list.split_once(')')
    {
        let suffix = format!("{INLINES_PREFIX}…){rest}");
        if suffix.width() < width / 2 {
            return shorten(name, width - suffix.width()) + &suffix;
        }
    }
    // An instruction has its opcode before the name.
    let name_start = text
        .find(['.', ' '])
        .filter(|&value| text[value..].starts_with(' '))
        .map_or(0, |value| value + 1);
    let (mut initials, mut rest) = (text[..name_start].to_owned(), &text[name_start..]);
    while initials.width() + rest.width() > width
        && let Some((package, inner)) = rest.split_once('.')
        && !package.is_empty()
        && package.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    {
        initials.extend([&package[..1], "."]);
        rest = inner;
    }
    let text = initials + rest;
    if text.width() <= width {
        return text;
    }
    let head_width = width / 4;
    let head = count_fitting_bytes(text.chars(), head_width);
    let tail = count_fitting_bytes(text.chars().rev(), width.saturating_sub(head_width + 1));
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// As much of its start as fits.
pub fn clip(text: &str, width: usize) -> &str {
    &text[..count_fitting_bytes(text.chars(), width)]
}

/// How many bytes of `chars` fit in `room` columns.
fn count_fitting_bytes(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
    let fits = |character: &char| {
        room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some()
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

pub fn format_count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn format_sample_count(number: u64) -> String {
    format!("{} sample{}", format_count(number), if number == 1 { "" } else { "s" })
}

pub fn format_signed(number: i64, plus: &str) -> String {
    format!("{}{}", if number < 0 { "-" } else { plus }, format_count(number.unsigned_abs()))
}

/// Nothing for zero, so that the rows with samples stand out.
pub fn format_nonzero_count(number: u64) -> String {
    if number == 0 { String::new() } else { format_count(number) }
}

/// Drops the packages from `(Ljava/lang/String;)V`, which would leave no room for the name.
pub fn shorten_signature(signature: &str) -> String {
    let unqualified = |part: &str| match (part.find('L'), part.rfind('/')) {
        (Some(start), Some(end)) if start < end => {
            format!("{}{}", &part[..=start], &part[end + 1..])
        }
        _ => part.to_owned(),
    };
    signature.split_inclusive(';').map(unqualified).collect()
}

#[cfg(test)]
mod tests {
    use super::shorten;

    #[test]
    fn inlined_methods_are_cut_before_method_name() {
        let label = "java.util.HashMap.putVal (+ inlined newNode, afterNodeInsertion) [c2]";
        assert_eq!(shorten(label, 41), "j.util.HashMap.putVal (+ inlined …) [c2]");
    }
}
