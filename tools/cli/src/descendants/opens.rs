//! Sets the opens of the driver's library against the processes with the shim that made them.

#[derive(Default)]
pub struct Opens {
    opens: usize,
    /// A library counts as closed once its process no longer maps it.
    closes: usize,
    /// Each accounts for one open, and once it has ended for one close.
    openers: Vec<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Unexplained {
    None,
    /// So its process was there for the scan to find, if it is one of the command's.
    StillOpen,
    Closed,
}

impl Opens {
    /// Those that have not been settled.
    pub fn count(&self) -> usize {
        self.opens
    }

    pub fn opened(&mut self) {
        self.opens += 1;
    }

    /// With no open to go with it, it belongs to one that has been settled.
    pub fn closed(&mut self) {
        self.closes += usize::from(self.opens > 0);
    }

    /// The same goes for an opener.
    pub fn explain(&mut self, pid: u32) {
        self.openers.extend((self.opens > 0).then_some(pid));
    }

    /// Settles the first `count` opens, which came before a scan. Later ones wait for the next.
    pub fn settle(&mut self, count: usize, has_ended: impl Fn(u32) -> bool) -> Unexplained {
        let ended = self.openers.iter().filter(|&&pid| has_ended(pid)).count();
        let unexplained = match (count > self.openers.len(), self.closes > ended) {
            (false, _) => Unexplained::None,
            (true, false) => Unexplained::StillOpen,
            (true, true) => Unexplained::Closed,
        };
        self.opens -= count;
        self.openers.drain(..count.min(self.openers.len()));
        if self.opens == 0 {
            *self = Self::default();
        }
        unexplained
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `o` is an open and `c` a close. `e` is a process with the shim that has ended, `l` one that lives.
    fn feed(opens: &mut Opens, events: &str) {
        for event in events.chars() {
            match event {
                'o' => opens.opened(),
                'c' => opens.closed(),
                _ => opens.explain(event.into()),
            }
        }
    }

    fn settle(opens: &mut Opens, count: usize) -> Unexplained {
        opens.settle(count, |pid| pid == u32::from('e'))
    }

    #[test]
    fn an_open_is_closed_only_by_a_close_that_nothing_else_accounts_for() {
        use Unexplained::*;
        for (events, expected) in [
            ("oec", None),
            ("oloec", None),
            ("oc", Closed),
            ("oloc", Closed),
            ("oecoc", Closed),
            ("co", StillOpen),
            ("eoc", Closed),
            ("oeco", StillOpen),
        ] {
            let mut opens = Opens::default();
            feed(&mut opens, events);
            assert_eq!(settle(&mut opens, events.matches('o').count()), expected, "{events}");
        }
    }

    #[test]
    fn a_process_that_begins_during_a_scan_hides_no_earlier_open() {
        let mut opens = Opens::default();
        feed(&mut opens, "ocol");
        assert_eq!(
            [settle(&mut opens, 1), settle(&mut opens, 1)],
            [Unexplained::None, Unexplained::Closed]
        );
    }
}
