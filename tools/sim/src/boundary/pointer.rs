//! Pointers that the C caller passed in.

use std::ffi::CStr;

use crate::status::{Error, Res, require};

/// A pointer that is null, or valid for what its entry point documents.
///
/// That is the caller's side of the driver API, and all that the methods rely on. A `Ptr` is
/// used only during the call that brought it. Null is the driver's "invalid argument".
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::null()
    }
}

impl<T> Ptr<T> {
    pub fn null() -> Self {
        Self(std::ptr::null_mut())
    }

    /// Points at our own storage, to be handed to the caller.
    pub fn lend(items: &mut [T]) -> Self {
        if items.is_empty() { Self::null() } else { Self(items.as_mut_ptr()) }
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0.cast())
    }

    /// An element of an array. Null stays null.
    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }
}

impl<T: Copy> Ptr<T> {
    pub fn read(self) -> Res<T> {
        require(!self.is_null())?;
        // SAFETY: the caller vouches for a pointer that is not null.
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn read_all(self, count: usize) -> Res<Vec<T>> {
        (0..count).map(|index| self.at(index).read()).collect()
    }

    pub fn write(self, value: T) -> Res {
        self.write_if_given(value);
        require(!self.is_null())
    }

    pub fn write_if_given(self, value: T) {
        if !self.is_null() {
            // SAFETY: the caller vouches for a pointer that is not null.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Checks the pointer first, so that nothing is created which the caller could not receive.
    pub fn receive(self, make: impl FnOnce() -> Res<T>) -> Res {
        require(!self.is_null())?;
        self.write(make()?)
    }

    pub fn write_all(self, values: impl IntoIterator<Item = T>) -> Res {
        let mut values = values.into_iter().enumerate();
        values.try_for_each(|(index, value)| self.at(index).write(value))
    }
}

impl<T: Copy + Default> Ptr<T> {
    pub fn write_padded(self, values: &[T], capacity: usize) -> Res {
        let padding = std::iter::repeat(T::default());
        self.write_all(values.iter().copied().chain(padding).take(capacity))
    }

    /// Answers a list query: the length if the array is null, else as many as `count` allows.
    pub fn write_list(self, values: &[T], count: Ptr<usize>) -> Res {
        if self.is_null() {
            return count.write(values.len());
        }
        let capacity = count.read()?;
        self.write_padded(values, capacity)?;
        count.write(values.len().min(capacity))
    }
}

impl Ptr<u8> {
    pub fn read_into(self, bytes: &mut [u8]) -> Res {
        if !bytes.is_empty() {
            require(!self.is_null())?;
            // SAFETY: the caller vouches for this many bytes, and ours are borrowed exclusively.
            unsafe { self.0.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
        }
        Ok(())
    }

    pub fn read_string(self) -> Res<Vec<u8>> {
        if self.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: the caller vouches for a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes().to_vec())
    }
}
