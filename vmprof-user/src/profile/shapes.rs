//! A heap's objects, added up by shape.

use std::ops::AddAssign;

/// The result of one walk over a heap.
#[derive(Debug, Default)]
pub struct Shapes {
    /// In any order.
    pub shapes: Vec<Shape>,
    pub dead_objects: DeadObjects,
    /// Whether a collection may have moved objects during the walk.
    pub overlapped: bool,
    /// The bytes of the heap in use that could not be decoded as objects.
    pub skipped_bytes: u64,
    /// The bytes of `shapes` that are outside the heap, such as the contents of buffers.
    pub external_bytes: u64,
}

impl Shapes {
    /// Returns the bytes of `shapes` that are inside the heap.
    pub fn count_heap_bytes(&self) -> u64 {
        let total = self.shapes.iter().map(|shape| shape.bytes).fold(0, u64::saturating_add);
        total.saturating_sub(self.external_bytes)
    }

    /// Whether a walk decoded no object, or fewer bytes than it skipped.
    pub fn is_mostly_undecoded(&self) -> bool {
        self.dead_objects == DeadObjects::MayBeIncluded
            && self.count_heap_bytes() <= self.skipped_bytes
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DeadObjects {
    /// A walk meets them until they are collected.
    #[default]
    MayBeIncluded,
    /// The totals are the VM's own.
    UpToTheVm,
}

/// The totals over all objects of one shape.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub name: String,
    pub objects: u64,
    /// Headers and arrays included.
    pub bytes: u64,
    /// Everything, in a VM that does not keep primitives apart.
    pub references: Storage,
    pub primitives: Storage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Storage {
    /// Inside the objects.
    pub field_bytes: u64,
    /// Of the arrays outside them, or of their elements if they are arrays themselves.
    pub array_capacity_bytes: u64,
    pub array_used_bytes: u64,
}

impl Storage {
    /// Creates the storage of one array.
    pub fn from_array(capacity_bytes: u64, used_bytes: u64) -> Self {
        Self { field_bytes: 0, array_capacity_bytes: capacity_bytes, array_used_bytes: used_bytes }
    }
}

/// It keeps its name. Sums saturate, because a target can make them anything.
impl AddAssign<&Self> for Shape {
    fn add_assign(&mut self, other: &Self) {
        self.objects = self.objects.saturating_add(other.objects);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.references += other.references;
        self.primitives += other.primitives;
    }
}

impl AddAssign for Storage {
    fn add_assign(&mut self, other: Self) {
        self.field_bytes = self.field_bytes.saturating_add(other.field_bytes);
        self.array_capacity_bytes =
            self.array_capacity_bytes.saturating_add(other.array_capacity_bytes);
        self.array_used_bytes = self.array_used_bytes.saturating_add(other.array_used_bytes);
    }
}
