//! What one run of a program did, as it passes from the worker to the judge.

#[derive(Default)]
pub struct Trace {
    /// When each step began, and then when the last one ended.
    pub times: Vec<u64>,
    /// Each step's first failure or 0, and then that of setting up and clearing up.
    pub statuses: Vec<u64>,
    /// For each step, a hash of what its queries answered.
    pub answers: Vec<u64>,
    /// The handle of each stream.
    pub streams: Vec<u64>,
    /// The address of each buffer.
    pub addresses: Vec<u64>,
    /// The step, the source and the target of each edge that the driver had and the program
    /// did not add, after an instantiation or an update, and whether it was there before.
    pub foreign_edges: Vec<u64>,
    pub result: Vec<u64>,
}

impl Trace {
    pub fn new(steps: usize) -> Self {
        let zeros = vec![0; steps + 1];
        Self { times: zeros.clone(), statuses: zeros.clone(), answers: zeros, ..Self::default() }
    }

    /// Those that were there before the step, and those that it added.
    pub fn foreign_edges_at(&self, step: usize) -> [Vec<(usize, usize)>; 2] {
        [1, 0].map(|wanted| {
            let all = self.foreign_edges.as_chunks::<4>().0.iter();
            let here = all.filter(|&&[at, .., was_there]| (at, was_there) == (step as u64, wanted));
            here.map(|&[_, from, to, _]| (from as usize, to as usize)).collect()
        })
    }

    /// Each list is its length and then its words. JSON would take longer than the run.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for list in [
            &self.times,
            &self.statuses,
            &self.answers,
            &self.streams,
            &self.addresses,
            &self.foreign_edges,
            &self.result,
        ] {
            bytes.extend_from_slice(&(list.len() as u64).to_le_bytes());
            list.iter().for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()));
        }
        bytes
    }

    pub fn read_all(bytes: &[u8]) -> Vec<Self> {
        let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mut list = || words.next().map(|length| words.by_ref().take(length as usize).collect());
        let next = || {
            Some(Self {
                times: list()?,
                statuses: list()?,
                answers: list()?,
                streams: list()?,
                addresses: list()?,
                foreign_edges: list()?,
                result: list()?,
            })
        };
        std::iter::from_fn(next).collect()
    }
}
