//! A walk over a forest that is stored as links to parents.

const NONE: u32 = u32::MAX;

pub enum Visit {
    Enter(usize),
    Leave(usize),
}

/// Visits those of `len` nodes that `links` gives with their parents, children in that order.
/// It does not recurse: stacks can be very deep.
pub fn walk_depth_first(
    len: usize,
    links: impl DoubleEndedIterator<Item = (usize, Option<usize>)>,
    mut visit: impl FnMut(Visit),
) {
    let (mut first_child, mut next_sibling) = (vec![NONE; len], vec![NONE; len]);
    let mut next = NONE;
    for (node, parent) in links.rev() {
        let first = parent.map_or(&mut next, |parent| &mut first_child[parent]);
        next_sibling[node] = std::mem::replace(first, node as u32);
    }
    let mut path = Vec::new();
    loop {
        if next != NONE {
            let node = next as usize;
            visit(Visit::Enter(node));
            path.push(node);
            next = first_child[node];
        } else if let Some(node) = path.pop() {
            visit(Visit::Leave(node));
            next = next_sibling[node];
        } else {
            return;
        }
    }
}
