//! Reads a kernel's argument bytes from either of the two ways of passing them.

/// `kernelParams` or `extra`: null, or a list that the program or the driver made.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PointerList(*const *const u8);

impl Default for PointerList {
    fn default() -> Self {
        Self(std::ptr::null())
    }
}

/// Where one parameter lies in a kernel's argument buffer.
#[derive(Clone, Copy)]
pub struct Parameter {
    pub offset: u32,
    pub bytes: u32,
}

/// Calls `visit` with the index and bytes of each argument. `layout` is what the driver said of the
/// kernel that the lists were made for.
#[inline]
pub fn for_each(
    layout: &[Parameter],
    parameters: PointerList,
    extra: PointerList,
    mut visit: impl FnMut(usize, &[u8]),
) {
    if !parameters.0.is_null() {
        for (index, parameter) in layout.iter().enumerate() {
            // SAFETY: the list has a pointer for each parameter, or the driver would overrun it too.
            let value = unsafe { parameters.0.add(index).read() };
            if !value.is_null() {
                // SAFETY: the driver reads just these bytes during the same call.
                visit(index, unsafe {
                    std::slice::from_raw_parts(value, parameter.bytes as usize)
                });
            }
        }
    } else if let Some(buffer) = extra.buffer() {
        for (index, parameter) in layout.iter().enumerate() {
            let rest = buffer.get(parameter.offset as usize..).unwrap_or_default();
            visit(index, &rest[..rest.len().min(parameter.bytes as usize)]);
        }
    }
}

impl PointerList {
    /// The buffer that an `extra` list describes.
    fn buffer(&self) -> Option<&[u8]> {
        const END: usize = 0;
        const BUFFER_POINTER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        if self.0.is_null() {
            return None;
        }
        let (mut start, mut len, mut at) = (std::ptr::null(), 0, self.0);
        // SAFETY: the list is keys, each followed by its value, up to END. An unknown key stops
        // the walk, since the driver refuses such a list without reading on.
        unsafe {
            loop {
                match at.read() as usize {
                    END => break,
                    BUFFER_POINTER => start = at.add(1).read(),
                    BUFFER_SIZE => len = *at.add(1).read().cast::<usize>().as_ref()?,
                    _ => return None,
                }
                at = at.add(2);
            }
            (!start.is_null() && len <= u16::MAX.into())
                .then(|| std::slice::from_raw_parts(start, len))
        }
    }
}
