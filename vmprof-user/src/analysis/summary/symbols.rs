//! Samples by function, and by position within each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use crate::analysis::stack_counts::StackCounts;
use crate::analysis::tree::Visit;
use crate::profile::{
    BytecodeIndex, CodeCategory, Frame, Function, FunctionKind, Id, Position, Scope,
};

#[derive(Serialize)]
pub struct Symbol<'a> {
    id: usize,
    #[serde(skip)]
    pub function: Id<Function>,
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<&'a str>,
    /// The inlined methods whose samples cannot be told apart from this symbol's.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub inlines: &'a [String],
    pub kind: FunctionKind,
    pub section: CodeCategory,
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
    pub tiers: BTreeMap<&'a str, u64>,
    /// In bytecode order, or line order.
    pub ranges: Vec<Range>,
    pub unplaced: u64,
}

impl<'a> Symbol<'a> {
    /// Where it ran: its main tier, kind or library.
    pub fn get_location_label(&self) -> Option<&'a str> {
        let main_tier =
            self.tiers.iter().max_by_key(|(_, samples)| **samples).map(|(&tier, _)| tier);
        match (self.kind, self.section) {
            (FunctionKind::Method, _) => main_tier,
            (FunctionKind::Pic, _) => Some("pic"),
            (FunctionKind::Kernel, _) => Some("kernel"),
            (FunctionKind::Native, CodeCategory::Rest) => self.module,
            (FunctionKind::Stub, _) => Some("stub"),
            (FunctionKind::Interpreter, _) => Some("interpreter"),
            (FunctionKind::Native | FunctionKind::Unknown, _) => None,
        }
    }
}

#[derive(Serialize)]
pub struct Range {
    #[serde(flatten)]
    pub place: SourceLocation,
    pub samples: u64,
    pub total: u64,
}

/// A [`Position`] as reports give it.
#[derive(Clone, Copy, Serialize)]
pub struct SourceLocation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<BytecodeIndex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<BytecodeIndex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    pub exact: bool,
}

impl SourceLocation {
    /// Such as `line 19, bytecodes 3..38 ~`.
    pub fn format_title(&self) -> String {
        let parts = [
            self.line.map(|line| format!("line {line}")),
            self.column.map(|column| format!("column {column}")),
            self.from.zip(self.to).map(|(from, to)| format!("bytecodes {}..{}", from.0, to.0)),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        format!("{}{}", parts.join(", "), if self.exact { "" } else { " ~" })
    }
}

impl From<Position> for SourceLocation {
    fn from(Position { bytecodes, line, column, exact }: Position) -> Self {
        let (from, to) = bytecodes.map(|range| (range.from, range.to)).unzip();
        Self { from, to, line, column, exact }
    }
}

/// The account of a function, or of one position in a function.
#[derive(Clone, Copy, Default)]
struct SymbolTotals {
    own: u64,
    total: u64,
    /// How often it is on the path being walked: recursion counts towards a total only once.
    open: u32,
}

/// The accounts of each frame's scopes. They are in one list because every stack looks them up.
struct FrameTotals {
    starts: Vec<u32>,
    accounts: Vec<u32>,
}

impl FrameTotals {
    fn get_for_frame(&self, frame: Id<Frame>) -> &[u32] {
        &self.accounts[self.starts[frame.index()] as usize..self.starts[frame.index() + 1] as usize]
    }
}

pub fn summarize_symbols<'a>(stack_counts: &StackCounts<'a>) -> Vec<Symbol<'a>> {
    let profile = stack_counts.profile;
    // Functions have the first accounts, and positions those after.
    let mut positions: HashMap<(Id<Function>, Position), usize> = HashMap::default();
    let mut frames = FrameTotals { starts: vec![0], accounts: Vec::new() };
    for frame in profile.frames.values() {
        for Scope { function, position } in &frame.scopes {
            let next = profile.functions.len() + positions.len();
            let position =
                position.map(|position| *positions.entry((*function, position)).or_insert(next));
            frames.accounts.extend(position.map(|account| account as u32));
            frames.accounts.push(function.index() as u32);
        }
        frames.starts.push(frames.accounts.len() as u32);
    }
    let mut accounts = vec![SymbolTotals::default(); profile.functions.len() + positions.len()];

    let mut tiers = vec![BTreeMap::new(); profile.functions.len()];
    let mut by_frame = vec![0; profile.frames.len()];
    stack_counts
        .list_sampled()
        .for_each(|(_, stack, count)| by_frame[stack.frame.index()] += count);
    for ((id, frame), count) in profile.frames.iter().zip(by_frame).filter(|entry| entry.1 > 0) {
        let Scope { function, position } = frame.innermost();
        let innermost =
            frames.get_for_frame(id).iter().rev().take(1 + usize::from(position.is_some()));
        innermost.for_each(|&account| accounts[account as usize].own += count);
        if let Some(tier) = &profile.codes[frame.code].tier {
            *tiers[function.index()].entry(&**tier).or_default() += count;
        }
    }
    add_totals(stack_counts, &frames, &mut accounts);

    let mut positions: Vec<_> =
        positions.into_iter().filter(|&(_, account)| accounts[account].total > 0).collect();
    positions.sort_unstable_by_key(|&((function, position), _)| (function.index(), position));
    let mut positions = positions.into_iter().peekable();
    let mut symbols = Vec::new();
    for ((id, function), tiers) in profile.functions.iter().zip(tiers) {
        let SymbolTotals { own, total, .. } = accounts[id.index()];
        let own_positions =
            std::iter::from_fn(|| positions.next_if(|((owner, _), _)| *owner == id));
        let ranges: Vec<_> = own_positions
            .map(|((_, position), account)| create_range(position, accounts[account]))
            .collect();
        symbols.extend((total > 0).then(|| Symbol {
            id: 0,
            function: id,
            name: &function.name,
            signature: function.signature.as_deref(),
            file: function.file.as_deref(),
            module: function.module.as_deref(),
            inlines: function.inlines(),
            kind: function.kind,
            section: function.section,
            own,
            total,
            tiers,
            unplaced: own - ranges.iter().map(|range| range.samples).sum::<u64>(),
            ranges,
        }));
    }
    symbols
        .sort_by_key(|symbol| (Reverse((symbol.own, symbol.total)), symbol.name, symbol.signature));
    symbols.iter_mut().zip(1..).for_each(|(symbol, id)| symbol.id = id);
    symbols
}

fn add_totals(stack_counts: &StackCounts, frames: &FrameTotals, accounts: &mut [SymbolTotals]) {
    let stacks = &stack_counts.profile.stacks;
    let subtotals = stack_counts.compute_totals();
    stack_counts.walk_depth_first(|visit| {
        let (Visit::Enter(stack) | Visit::Leave(stack)) = visit;
        for &index in frames.get_for_frame(stacks[Id::at(stack)].frame) {
            let account = &mut accounts[index as usize];
            match visit {
                Visit::Enter(_) if account.open == 0 => {
                    (account.total, account.open) = (account.total + subtotals[stack], 1)
                }
                Visit::Enter(_) => account.open += 1,
                Visit::Leave(_) => account.open -= 1,
            }
        }
    });
}

fn create_range(position: Position, account: SymbolTotals) -> Range {
    Range { place: position.into(), samples: account.own, total: account.total }
}
