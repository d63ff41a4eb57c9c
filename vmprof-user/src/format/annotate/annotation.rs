//! The data that an annotation shows, and its heading.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use foldhash::HashMap;

use super::lookup;
use crate::analysis::summary::{Symbol, summarize_symbols};
use crate::analysis::{StackCounts, format_share, sort_by_count};
use crate::format::display::{escape_control_characters, format_count, format_sample_count};
use crate::format::listings::Listings;
use crate::format::machine_code::Disassembler;
use crate::format::sources::{Source, Sources};
use crate::format::table::write_sentence;
use crate::profile::{Function, Id, Profile};

/// One function of a profile, with its samples, code and source files.
pub struct Annotation<'a> {
    pub(super) profile: &'a Profile,
    pub(super) function: Id<Function>,
    /// An opcode's handler has none: its samples go to the methods being interpreted.
    pub(super) symbol: Option<Symbol<'a>>,
    /// The samples in or under the function while it has no position, as in its entry code.
    pub(super) total_without_position: u64,
    pub(super) listings: Listings<'a>,
    pub(super) disassembler: Disassembler<'a>,
    sources: &'a Sources<'a>,
    opened: RefCell<HashMap<&'a Path, Result<Rc<Source>, String>>>,
}

impl<'a> Annotation<'a> {
    pub fn new(profile: &'a Profile, name: &str, sources: &'a Sources) -> Result<Self> {
        let stack_counts = StackCounts::new(profile);
        let disassembler = Disassembler::new(&stack_counts);
        let function = lookup::find(profile, &disassembler, name)?;
        let symbol =
            summarize_symbols(&stack_counts).into_iter().find(|symbol| symbol.function == function);
        let (listings, opened) = (Listings::new(profile), RefCell::default());
        let lacks_position = profile.propagate_from_callers(|stack, caller| {
            let mut scopes = profile.frames[stack.frame].scopes.iter();
            caller == Some(true)
                || scopes.any(|scope| scope.function == function && scope.position.is_none())
        });
        let stacks = stack_counts.list_sampled().filter(|(id, ..)| lacks_position[id.index()]);
        let total_without_position = stacks.map(|(.., count)| count).sum();
        Ok(Self {
            profile,
            function,
            symbol,
            total_without_position,
            listings,
            disassembler,
            sources,
            opened,
        })
    }

    pub(super) fn write_heading(&self, output: &mut dyn Write) -> io::Result<()> {
        let function = &self.profile.functions[self.function];
        writeln!(output, "Function  {}", escape_control_characters(&function.full_name()))?;
        let mut line = |label, text: &str| write_sentence(output, &format!("{label:10}"), text);
        function.module.iter().try_for_each(|module| line("Module", module))?;
        if let Some(file) = &function.file {
            let text = match self.read_source(self.function) {
                Some(Ok(source)) => source.path.display().to_string(),
                Some(Err(reason)) => reason,
                None if self.sources.is_requested() => {
                    format!("{file}, which is not under --source, or is there more than once")
                }
                None => format!("{file}; give --source DIR to see its text"),
            };
            line("Source", &text)?;
        }
        if !function.inlines().is_empty() {
            let names = function.inlines().join(", ");
            line("Inlined", &format!("Its approximate ranges (~) include the time of {names}."))?;
        }
        self.profile.filtered.iter().try_for_each(|filtered| line("Filter", &filtered.options))?;
        let Some(Symbol { own, total, tiers, .. }) = &self.symbol else { return Ok(()) };
        let all = self.profile.sample_count();
        let of_all = |part| format_share(part, all);
        let (with_callees, part) = (format_count(*total), of_all(*total));
        let own_part = format!("{} of its own ({})", format_sample_count(*own), of_all(*own));
        line("Samples", &format!("{own_part}, {with_callees} with its callees ({part})"))?;
        let tiers: Vec<_> = sort_by_count(tiers)
            .map(|(tier, value)| format!("{tier} {}", format_share(value, *own)))
            .collect();
        if tiers.is_empty() { Ok(()) } else { line("Tiers", &tiers.join(", ")) }
    }

    pub(super) fn get_source(&self, function: Id<Function>) -> Option<Rc<Source>> {
        self.read_source(function)?.ok()
    }

    /// Returns `None` if no file matches, and otherwise the file or why it is not shown.
    fn read_source(&self, function: Id<Function>) -> Option<Result<Rc<Source>, String>> {
        let path = self.sources.find_path(&self.profile.functions[function])?;
        let mut opened = self.opened.borrow_mut();
        let explain = |error| {
            format!("{} is not shown: {error}; give --source the files that ran", path.display())
        };
        let read = || self.sources.read(self.profile, path).map(Rc::new).map_err(explain);
        Some(opened.entry(path).or_insert_with(read).clone())
    }

    pub(super) fn get_source_line(&self, function: Id<Function>, line: u32) -> Option<String> {
        self.get_source(function)?.get_line(line).map(str::to_owned)
    }
}
