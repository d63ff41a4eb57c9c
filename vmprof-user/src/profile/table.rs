//! Lists whose indexes cannot be mixed up.

use std::any::type_name;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Index;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The position of a `T` in its [`Table`].
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Id<T>(u32, #[serde(skip)] PhantomData<fn() -> T>);

impl<T> Id<T> {
    pub fn at(index: usize) -> Self {
        Self(index as u32, PhantomData)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The id that this entry gets when its table is appended to one of `len` entries.
    pub fn after(self, len: usize) -> Self {
        Self::at(self.index() + len)
    }
}

// Derives would ask the same of `T`.
impl<T> Copy for Id<T> {}
impl<T> Eq for Id<T> {}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Ord for Id<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> PartialOrd for Id<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "#{}", self.0)
    }
}

#[derive(Debug, PartialEq)]
pub struct Table<T>(Vec<T>);

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Id<T>, &T)> {
        self.0.iter().enumerate().map(|(index, entry)| (Id::at(index), entry))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    pub fn push(&mut self, entry: T) -> Id<T> {
        self.0.push(entry);
        Id::at(self.0.len() - 1)
    }

    pub(super) fn check(&self, id: Id<T>) -> Result<()> {
        let name = || type_name::<T>().rsplit(':').next().unwrap_or_default().to_lowercase();
        ensure!(id.index() < self.len(), "{} {id:?} is used before it is defined", name());
        Ok(())
    }

    /// Replaces an entry, or adds the next one.
    pub(super) fn set(&mut self, id: Id<T>, entry: T) -> Result<()> {
        if id.index() == self.len() {
            self.0.push(entry);
        } else {
            self.check(id)?;
            self.0[id.index()] = entry;
        }
        Ok(())
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<Id<T>> for Table<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.0[id.index()]
    }
}

impl<T> std::ops::IndexMut<Id<T>> for Table<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut self.0[id.index()]
    }
}

impl<T> Extend<T> for Table<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, entries: I) {
        self.0.extend(entries);
    }
}

impl<T> IntoIterator for Table<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
