//! The methods that are inlined into one nmethod.
//!
//! Scopes reveal those that contain a safepoint or a check. The others are inferred: an invoke
//! that has run, and for which the code has no call, was inlined.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::bytecode::Operation;
use super::linkage::Linkage;
use super::method::Method;
use super::position_index::ScopeOffset;
use super::scope_reader::{MAX_INLINED_FRAMES, ScopeReader};
use crate::arch::Address;

/// The longest chain of inlined methods with no scope. Each level makes it likelier that the code
/// would have needed a check, and so that the callee ran only in some other context.
const MAX_INFERRED_DEPTH: usize = 3;
/// Bounds the inference, whatever the bytecode claims to call.
const MAX_INFERRED_NODES: usize = 4096;
/// The default `FreqInlineSize`. A larger method is inlined only on request, and then has scopes.
const MAX_INLINED_BYTES: u16 = 325;

/// The index of a method in an [`InlineTree`]. A method has one for each invoke that inlines it.
pub type NodeId = usize;
/// The compiled method itself.
pub const ROOT: NodeId = 0;

/// A bytecode index in an inlined method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub node: NodeId,
    pub bci: u32,
}

/// A range of bytecode in an inlined method.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub node: NodeId,
    pub bcis: Range<u32>,
}

impl From<Site> for Segment {
    fn from(Site { node, bci }: Site) -> Self {
        Self { node, bcis: bci..bci + 1 }
    }
}

/// One inlined copy of a method.
pub struct Node {
    pub address: Address,
    pub caller: Option<Site>,
    pub depth: usize,
    /// Whether a scope names it, so that its bytecode was certainly compiled.
    pub has_scope: bool,
    /// These are read on first use.
    details: Option<Details>,
}

/// A method with its loops.
#[derive(Clone)]
pub struct Details {
    pub method: Rc<Method>,
    /// Shortest first.
    pub loops: Rc<[Range<u32>]>,
}

/// The inlined methods found so far.
pub struct InlineTree {
    pub nodes: Vec<Node>,
    children: HashMap<Site, Vec<NodeId>>,
    sites: HashMap<ScopeOffset, Site>,
    /// Every scope, and whether it is that of a Java call, until the first invoke is expanded.
    unread_scopes: Vec<(ScopeOffset, bool)>,
    invokes: HashMap<Site, InvokeState>,
}

/// How an invoke was compiled.
#[derive(Clone, Copy, PartialEq)]
enum InvokeState {
    /// The code has a call for it.
    Called,
    /// Its callees, if it has ever run, are among the children.
    Inlined,
    /// The compiler has replaced a native method with code of its own.
    InlinedNative,
}

impl InlineTree {
    /// Creates the tree of `method`. Each of its `scopes` returns whether it is that of a Java call.
    pub fn new(method: Address, scopes: Vec<(ScopeOffset, bool)>) -> Self {
        let root = Node { address: method, caller: None, depth: 0, has_scope: true, details: None };
        Self {
            nodes: vec![root],
            children: HashMap::default(),
            sites: HashMap::default(),
            unread_scopes: scopes,
            invokes: HashMap::default(),
        }
    }

    /// Returns the site of `scope`, and adds the methods that lead to it.
    pub fn add_scope(&mut self, reader: &ScopeReader, scope: ScopeOffset) -> Option<Site> {
        let (mut chain, mut next) = (Vec::new(), Some(scope));
        while let Some(scope) = next.filter(|scope| !self.sites.contains_key(scope)) {
            if chain.len() == MAX_INLINED_FRAMES {
                return None;
            }
            let head = reader.read_scope_head(scope)?;
            next = head.caller;
            chain.push((scope, head));
        }
        let mut site = next.and_then(|scope| self.sites.get(&scope).copied());
        for (scope, head) in chain.into_iter().rev() {
            let node = site.map_or(Some(ROOT), |caller| self.add_child(caller, head.method))?;
            self.nodes[node].has_scope = true;
            site = Some(
                *self
                    .sites
                    .entry(scope)
                    .or_insert(Site { node, bci: head.bci.unwrap_or(0).min(u16::MAX.into()) }),
            );
        }
        site
    }

    fn add_child(&mut self, caller: Site, address: Address) -> Option<NodeId> {
        let depth = self.nodes[caller.node].depth + 1;
        // An inferred leaf adds one more scope to its frame.
        if depth + 1 >= MAX_INLINED_FRAMES {
            return None;
        }
        let children = self.children.entry(caller).or_default();
        if let Some(&child) = children.iter().find(|&&child| self.nodes[child].address == address) {
            return Some(child);
        }
        children.push(self.nodes.len());
        let caller = Some(caller);
        self.nodes.push(Node { address, caller, depth, has_scope: false, details: None });
        Some(self.nodes.len() - 1)
    }

    /// Returns the method of `node`, or `None` if it cannot be read.
    pub fn read_details(&mut self, reader: &mut ScopeReader, node: NodeId) -> Option<Details> {
        let node = &mut self.nodes[node];
        if node.details.is_none() {
            let method = reader.methods.find(node.address, reader.sample_epoch)?.method;
            node.details = Some(Details { loops: method.body.find_loops().into(), method });
        }
        node.details.clone()
    }

    /// Returns the bytecode instruction at `site`.
    pub fn read_operation(&mut self, reader: &mut ScopeReader, site: Site) -> Option<Operation> {
        let method = self.read_details(reader, site.node)?.method;
        method.body.get_operations(Segment::from(site).bcis).next()
    }

    /// Whether `site` is in `segment`, or in a method that is inlined within it.
    pub fn contains(&self, segment: &Segment, site: Site) -> bool {
        self.project(site, segment.node).is_some_and(|bci| segment.bcis.contains(&bci))
    }

    /// Whether `invoke`, once it has been expanded, stands for a native method that is not called.
    pub fn inlines_native_method(&self, invoke: Site) -> bool {
        self.invokes.get(&invoke) == Some(&InvokeState::InlinedNative)
    }

    /// Returns `site` and then each invoke that leads to it, up to the root.
    pub fn walk_up(&self, site: Site) -> impl Iterator<Item = Site> {
        std::iter::successors(Some(site), |site| self.nodes[site.node].caller)
    }

    /// Returns the bytecode index in `ancestor` that is or leads to `site`.
    pub fn project(&self, site: Site, ancestor: NodeId) -> Option<u32> {
        self.walk_up(site).find(|site| site.node == ancestor).map(|site| site.bci)
    }

    /// Returns the innermost method that contains both nodes.
    pub fn find_common_ancestor(&self, mut one: NodeId, mut other: NodeId) -> NodeId {
        // A callee is added after its caller, so the higher index is never the ancestor.
        while one != other {
            let later = if one > other { &mut one } else { &mut other };
            *later = self.nodes[*later].caller.map_or(ROOT, |caller| caller.node);
        }
        one
    }

    /// Appends to `segments` all methods that are inlined within them, at any depth.
    pub fn expand(&mut self, reader: &mut ScopeReader, segments: &mut Vec<Segment>) {
        let (mut index, mut added) = (0, HashSet::default());
        while let Some(Segment { node, bcis }) = segments.get(index).cloned()
            && index < MAX_INFERRED_NODES
        {
            index += 1;
            let Some(Details { method, .. }) = self.read_details(reader, node) else { continue };
            let mut profile = None;
            for invoke in method.body.get_operations(bcis).filter(Operation::is_invoke) {
                self.add_unread_scopes(reader);
                let site = Site { node, bci: invoke.bci };
                if !self.invokes.contains_key(&site)
                    && !self.children.contains_key(&site)
                    && self.count_inferred_callers(site) < MAX_INFERRED_DEPTH
                    && self.nodes.len() < MAX_INFERRED_NODES
                    && let Some(linkage) = reader.get_linkage()
                {
                    let address = self.nodes[node].address;
                    let profile = profile.get_or_insert_with(|| linkage.read_profile(address));
                    let callees = linkage.find_callees(method.pointers.pool_cache, profile, invoke);
                    self.add_inferred_children(&linkage, site, callees);
                }
                let children = self.children.get(&site).into_iter().flatten();
                let new_children = children.filter(|&&child| added.insert(child));
                segments.extend(new_children.map(|&node| Segment { node, bcis: 0..u32::MAX }));
            }
        }
    }

    fn count_inferred_callers(&self, site: Site) -> usize {
        self.walk_up(site).take_while(|site| !self.nodes[site.node].has_scope).count()
    }

    fn add_unread_scopes(&mut self, reader: &ScopeReader) {
        if self.unread_scopes.is_empty() {
            return;
        }
        for (scope, is_java_call) in std::mem::take(&mut self.unread_scopes) {
            if let Some(site) = self.add_scope(reader, scope).filter(|_| is_java_call) {
                self.invokes.insert(site, InvokeState::Called);
            }
        }
        // Few of these scopes are needed again, and they are most of the tree's memory.
        self.sites = HashMap::default();
    }

    fn add_inferred_children(&mut self, linkage: &Linkage, invoke: Site, callees: Vec<Address>) {
        let mut state = InvokeState::Inlined;
        for callee in callees {
            if self.walk_up(invoke).any(|site| self.nodes[site.node].address == callee) {
                continue;
            }
            match linkage.read_code_size(callee) {
                Some(0) if linkage.is_native(callee) => {
                    state = InvokeState::InlinedNative;
                }
                // A lone `return` gives no machine code.
                Some(2..=MAX_INLINED_BYTES) => drop(self.add_child(invoke, callee)),
                _ => {}
            }
        }
        self.invokes.insert(invoke, state);
    }
}
