//! Where one unit's functions are, and the calls that are inlined into them.

use gimli::{Attribute, AttributeValue, DwAt, Range, UnitOffset, UnitRef};

use super::paged::Reader;

/// Bounds what forged entries can make vmprof allocate, and how long they can keep it.
const MAX_RANGES: usize = 8 << 20;
/// The parent of a function that is not inlined. No entry lies there.
const NO_PARENT: u32 = 0;

/// One address range of an entry, which is known by its offset in the unit.
struct Scope {
    parent: u32,
    entry: u32,
    range: Range,
}

/// By parent, then by address.
#[derive(Default)]
pub struct Scopes(Vec<Scope>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ScopeFilter {
    /// Those that are not inside a type or another function: nearly all, in a fraction of the time.
    OuterFunctions,
    AllFunctions,
    /// With the function itself.
    InlinedInto(UnitOffset),
}

impl Scopes {
    /// Up to any damage.
    pub fn read(unit: UnitRef<Reader>, requested: ScopeFilter) -> Self {
        let mut scopes = Self::default();
        let _ = scopes.add_all(unit, requested);
        scopes.0.retain(|scope| is_linked(scope.range));
        scopes.0.sort_by_key(|scope| (scope.parent, scope.range.begin));
        scopes.0.shrink_to_fit();
        scopes
    }

    fn add_all(&mut self, unit: UnitRef<Reader>, requested: ScopeFilter) -> gimli::Result<()> {
        let function = if let ScopeFilter::InlinedInto(unit_offset) = requested {
            Some(unit_offset)
        } else {
            None
        };
        let (mut entries, mut open) = (unit.entries_raw(function)?, Vec::<(isize, u32)>::new());
        let mut attributes = Vec::new();
        while !entries.is_empty()
            && (function.is_none() || entries.next_depth() > 0 || open.is_empty())
        {
            let (depth, entry) = (entries.next_depth(), entries.next_offset().0 as u32);
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while open.pop_if(|(other, _)| *other >= depth).is_some() {}
            let parent = match abbreviation.tag() {
                gimli::DW_TAG_subprogram => Some(NO_PARENT),
                gimli::DW_TAG_inlined_subroutine => function.and(open.last()).map(|pair| pair.1),
                _ => None,
            };
            let skips_children = requested == ScopeFilter::OuterFunctions
                && abbreviation.has_children()
                && abbreviation.tag() != gimli::DW_TAG_namespace;
            if parent.is_none() && !skips_children {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
            let value = |name| {
                attributes.iter().find(|attribute| attribute.name() == name).map(Attribute::value)
            };
            if let Some(parent) = parent {
                open.push((depth, entry));
                let ranges = read_ranges(unit, value)?.take(MAX_RANGES - self.0.len());
                self.0.extend(ranges.map(|range| Scope { parent, entry, range }));
            }
            if skips_children
                && let Some(AttributeValue::UnitRef(sibling)) = value(gimli::DW_AT_sibling)
                && sibling > entries.next_offset()
            {
                entries = unit.entries_raw(Some(sibling))?;
            }
        }
        Ok(())
    }

    /// The function at `address`, then each call that is inlined into the one before.
    pub fn find_enclosing(&self, address: u64) -> impl Iterator<Item = UnitOffset> {
        let child_of = move |parent| {
            let after = self
                .0
                .partition_point(|scope| (scope.parent, scope.range.begin) <= (parent, address));
            let scope = self.0.get(after.checked_sub(1)?)?;
            (scope.parent == parent && address < scope.range.end).then_some(scope.entry)
        };
        std::iter::successors(child_of(NO_PARENT), move |&entry| child_of(entry))
            .map(|entry| UnitOffset(entry as usize))
    }
}

/// Of the entry whose attributes `value` gives.
fn read_ranges(
    unit: UnitRef<Reader>,
    value: impl Fn(DwAt) -> Option<AttributeValue<Reader>>,
) -> gimli::Result<impl Iterator<Item = Range>> {
    let address = |value| unit.attr_address(value).ok().flatten();
    let single = value(gimli::DW_AT_low_pc).and_then(address).and_then(|begin| {
        let end = match value(gimli::DW_AT_high_pc)? {
            AttributeValue::Udata(size) => begin.checked_add(size)?,
            end => address(end)?,
        };
        Some(Range { begin, end })
    });
    let list =
        value(gimli::DW_AT_ranges).map(|value| unit.attr_ranges(value)).transpose()?.flatten();
    Ok(list.into_iter().flatten().map_while(Result::ok).chain(single))
}

/// Code that the linker has dropped is left at address zero.
pub fn is_linked(range: gimli::Range) -> bool {
    0 < range.begin && range.begin < range.end
}
