//! The byte form of events, in rings and in recordings alike.
//!
//! An event is little-endian 8-byte words: a header (kind: 1 byte, payload words: 1, text
//! bytes: 2, thread: 4), the time, the payload, and the text padded with zeros.

use crate::event::{Body, Event, Payload, ThreadId};

/// Longer texts are cut. Mangled kernel names reach a few thousand bytes.
pub const MAX_TEXT: usize = 8192;

/// An event ready to be written, borrowing its parts so that the shim need not allocate.
pub struct Frame<'a> {
    header: u64,
    time: u64,
    payload: &'a [u8],
    text: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn new<P: Payload>(time: u64, thread: ThreadId, payload: &'a P, text: &'a [u8]) -> Self {
        Self::from_parts(P::KIND, time, thread, payload.as_bytes(), text)
    }

    pub fn of(event: &'a Event) -> Self {
        let (kind, payload) = event.body.kind_and_payload();
        Self::from_parts(kind, event.time, event.thread, payload, &event.data)
    }

    #[inline]
    fn from_parts(
        kind: u8,
        time: u64,
        thread: ThreadId,
        payload: &'a [u8],
        text: &'a [u8],
    ) -> Self {
        let text = &text[..text.len().min(MAX_TEXT)];
        let header = u64::from(kind)
            | (payload.len() as u64 / 8) << 8
            | (text.len() as u64) << 16
            | u64::from(thread.0) << 32;
        Self { header, time, payload, text }
    }

    #[inline]
    pub fn words(&self) -> usize {
        2 + self.payload.len() / 8 + self.text.len().div_ceil(8)
    }

    #[inline(always)]
    pub fn for_each_word(&self, mut put: impl FnMut(u64)) {
        put(self.header);
        put(self.time);
        for word in self.payload.as_chunks::<8>().0 {
            put(u64::from_le_bytes(*word));
        }
        for piece in self.text.chunks(8) {
            let mut word = [0; 8];
            word[..piece.len()].copy_from_slice(piece);
            put(u64::from_le_bytes(word));
        }
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        self.for_each_word(|word| bytes.extend_from_slice(&word.to_le_bytes()));
    }
}

/// Yields the whole events at the front of a buffer, passing over unknown kinds.
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    /// Whether all of it is events as a writer makes them, of kinds known or not.
    pub fn is_sound(mut self) -> bool {
        std::iter::from_fn(|| self.frame())
            .all(|it| it.header as u8 != 0 && it.text.len() <= MAX_TEXT)
            && self.0.is_empty()
    }

    #[inline]
    fn frame(&mut self) -> Option<Frame<'a>> {
        let (header, rest) = self.0.split_first_chunk::<8>()?;
        let (time, rest) = rest.split_first_chunk::<8>()?;
        let [_, payload_words, text_low, text_high, ..] = *header;
        let text_len = usize::from(u16::from_le_bytes([text_low, text_high]));
        let (payload, rest) = rest.split_at_checked(usize::from(payload_words) * 8)?;
        let (text, rest) = rest.split_at_checked(text_len.next_multiple_of(8))?;
        self.0 = rest;
        let (header, time) = (u64::from_le_bytes(*header), u64::from_le_bytes(*time));
        Some(Frame { header, time, payload, text: &text[..text_len] })
    }
}

impl Iterator for Decoder<'_> {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        loop {
            let Frame { header, time, payload, text } = self.frame()?;
            if let Some(body) = Body::from_bytes(header as u8, payload) {
                let thread = ThreadId((header >> 32) as u32);
                return Some(Event { time, thread, body, data: text.to_vec() });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{KernelNamed, Tally};
    use crate::hash::KernelId;
    use proptest::prelude::*;

    #[test]
    fn text_of_any_length_comes_back() {
        for len in 0..20 {
            let body = KernelNamed { kernel: KernelId(7) }.into();
            let event = Event { time: 5, thread: ThreadId(9), body, data: vec![b'x'; len] };
            let mut bytes = Vec::new();
            Frame::of(&event).append_to(&mut bytes);
            assert_eq!(bytes.len(), Frame::of(&event).words() * 8);
            assert_eq!(Decoder(&bytes).collect::<Vec<_>>(), [event]);
        }
    }

    #[test]
    fn other_versions_of_the_writer_are_understood() {
        let word = |value: u64| value.to_le_bytes();
        let mut bytes = Vec::new();
        let mut put = |kind, payload: &[[u8; 8]]| {
            Frame::from_parts(kind, 0, ThreadId(1), payload.as_flattened(), b"")
                .append_to(&mut bytes);
        };
        put(250, &[word(1)]);
        put(Tally::KIND, &[word(3)]);
        put(Tally::KIND, &[word(4), word(5), word(6)]);
        let bodies: Vec<_> = Decoder(&bytes).map(|event| event.body).collect();
        assert_eq!(
            bodies,
            [Tally { calls: 3, dropped: 0 }.into(), Tally { calls: 4, dropped: 5 }.into()]
        );
    }

    proptest! {
        #[test]
        fn noise_yields_no_more_than_it_could_hold(bytes in prop::collection::vec(0..16u8, 0..600)) {
            prop_assert!(Decoder(&bytes).count() <= bytes.len() / 16);
        }
    }
}
