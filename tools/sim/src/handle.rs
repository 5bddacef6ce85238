//! Opaque handles, and the tables behind them.
//!
//! A handle looks like a heap address but is never dereferenced, so a bad one is an error
//! code. The slot freed last is used next, as `malloc` does for the real driver.

use std::marker::PhantomData;

use crate::status::{Error, Res};

const STRIDE: usize = 0x40;

pub trait Handle: Copy {
    const BASE: usize;
    /// What the driver answers when it is given a bad handle of this type.
    const INVALID: Error;
    fn from_bits(bits: usize) -> Self;
    fn bits(self) -> usize;
}

macro_rules! handles {
    ($($name:ident = $region:literal, $invalid:ident;)*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(usize);

        impl Handle for $name {
            const BASE: usize = 0x5100_0000_0000 + ($region << 36);
            const INVALID: Error = Error::$invalid;
            fn from_bits(bits: usize) -> Self {
                Self(bits)
            }
            fn bits(self) -> usize {
                self.0
            }
        }
    )*};
}

handles! {
    Context = 0, InvalidContext;
    Module = 1, InvalidHandle;
    Function = 2, InvalidHandle;
    Library = 3, InvalidHandle;
    Kernel = 4, InvalidHandle;
    Stream = 5, InvalidHandle;
    Event = 6, InvalidHandle;
    Pool = 7, InvalidValue;
    Physical = 8, InvalidValue;
    Graph = 9, InvalidValue;
    Node = 10, InvalidValue;
    Exec = 11, InvalidValue;
    Condition = 12, InvalidValue;
    ResourceDescriptor = 13, InvalidValue;
    LogListener = 14, InvalidValue;
}

pub fn null<H: Handle>() -> H {
    H::from_bits(0)
}

pub fn non_null<H: Handle>(handle: H) -> Option<H> {
    (handle.bits() != 0).then_some(handle)
}

pub struct Table<H, T> {
    slots: Vec<Option<T>>,
    vacant: Vec<usize>,
    handle: PhantomData<H>,
}

impl<H, T> Default for Table<H, T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), handle: PhantomData }
    }
}

impl<H: Handle, T> Table<H, T> {
    pub fn insert(&mut self, value: T) -> H {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(value);
        H::from_bits(H::BASE + index * STRIDE)
    }

    pub fn get(&self, handle: H) -> Res<&T> {
        self.slots[self.index(handle)?].as_ref().ok_or(H::INVALID)
    }

    pub fn get_mut(&mut self, handle: H) -> Res<&mut T> {
        let index = self.index(handle)?;
        self.slots[index].as_mut().ok_or(H::INVALID)
    }

    pub fn check(&self, handle: H) -> Res {
        self.get(handle).map(drop)
    }

    pub fn remove(&mut self, handle: H) -> Res<T> {
        let index = self.index(handle)?;
        let value = self.slots[index].take().ok_or(H::INVALID)?;
        self.vacant.push(index);
        Ok(value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    pub fn remove_where(&mut self, doomed: impl Fn(&T) -> bool) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if slot.take_if(|value| doomed(value)).is_some() {
                self.vacant.push(index);
            }
        }
    }

    fn index(&self, handle: H) -> Res<usize> {
        let offset = handle.bits().wrapping_sub(H::BASE);
        let valid = offset.is_multiple_of(STRIDE) && offset / STRIDE < self.slots.len();
        valid.then_some(offset / STRIDE).ok_or(H::INVALID)
    }
}
