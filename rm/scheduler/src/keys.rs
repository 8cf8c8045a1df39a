//! Dense names for what a scheduler tracks, and a table that hands them out.

use std::{
    marker::PhantomData,
    ops::{Index, IndexMut},
};

/// A small number that indexes an array. It may name something else once its owner is removed.
pub trait Key: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! keys {
    ($($visibility:vis $name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub u32);

        impl $crate::Key for $name {
            fn new(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

pub(crate) use keys;

keys!(pub NodeKey, pub AppKey, pub AskKey, pub ContainerKey);

/// Values under keys that someone else chooses.
#[derive(Clone, Debug)]
pub(crate) struct Table<K, T> {
    slots: Vec<Option<T>>,
    key: PhantomData<K>,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { slots: Vec::new(), key: PhantomData }
    }
}

impl<K: Key, T> Table<K, T> {
    pub fn insert(&mut self, key: K, value: T) {
        if key.index() >= self.slots.len() {
            self.slots.resize_with(key.index() + 1, || None);
        }
        let old = self.slots[key.index()].replace(value);
        assert!(old.is_none(), "a key is not added twice");
    }

    pub fn remove(&mut self, key: K) -> Option<T> {
        self.slots.get_mut(key.index())?.take()
    }

    pub fn get(&self, key: K) -> Option<&T> {
        self.slots.get(key.index())?.as_ref()
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        self.slots.get_mut(key.index())?.as_mut()
    }

    /// Every key is below this.
    pub fn span(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> + Clone {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((K::new(index), slot.as_ref()?)))
    }
}

impl<K: Key, T> Index<K> for Table<K, T> {
    type Output = T;

    fn index(&self, key: K) -> &T {
        self.get(key).expect("a key is not used after its removal")
    }
}

impl<K: Key, T> IndexMut<K> for Table<K, T> {
    fn index_mut(&mut self, key: K) -> &mut T {
        self.get_mut(key).expect("a key is not used after its removal")
    }
}

/// Values under keys that it chooses. It reuses the keys of removed values, so they stay dense.
#[derive(Clone, Debug)]
pub struct Arena<K, T> {
    table: Table<K, T>,
    vacant: Vec<u32>,
}

impl<K, T> Default for Arena<K, T> {
    fn default() -> Self {
        Self { table: Table::default(), vacant: Vec::new() }
    }
}

impl<K: Key, T> Arena<K, T> {
    pub fn insert(&mut self, value: T) -> K {
        let key = K::new(self.vacant.pop().map_or(self.table.span(), |index| index as usize));
        self.table.insert(key, value);
        key
    }

    pub fn remove(&mut self, key: K) -> Option<T> {
        let value = self.table.remove(key)?;
        self.vacant.push(key.index() as u32);
        Some(value)
    }

    pub fn get(&self, key: K) -> Option<&T> {
        self.table.get(key)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        self.table.get_mut(key)
    }

    pub fn len(&self) -> usize {
        self.table.span() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn span(&self) -> usize {
        self.table.span()
    }

    /// In order of key.
    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> + Clone {
        self.table.iter()
    }
}

impl<K: Key, T> Index<K> for Arena<K, T> {
    type Output = T;

    fn index(&self, key: K) -> &T {
        &self.table[key]
    }
}

impl<K: Key, T> IndexMut<K> for Arena<K, T> {
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.table[key]
    }
}
