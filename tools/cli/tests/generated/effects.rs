//! What steps and nodes do to memory, and the result that a program must give.

use std::collections::BTreeMap;

use crate::program::{Buffer, Cell, Job, Node, Program, RESULT_SLOTS, RESULTS, Step, Work};

#[derive(Clone, Default)]
pub struct Effects {
    pub reads: Vec<Cell>,
    pub writes: Vec<Cell>,
    pub allocates: Vec<Buffer>,
    pub frees: Vec<Buffer>,
}

impl Effects {
    pub fn of_job(job: &Job) -> Self {
        let mut effects = Self::default();
        effects.add(job);
        effects
    }

    pub fn of_nodes(nodes: &[Node]) -> Self {
        let mut effects = Self::default();
        nodes.iter().for_each(|node| effects.add(&node.job));
        effects
    }

    /// A launch leaves out the buffers whose whole life is inside it.
    pub fn of_step(program: &Program, step: &Step) -> Self {
        match *step {
            Step::Allocate { buffer, .. } => Self::of_job(&Job::Allocate(buffer)),
            Step::Free { buffer, .. } => Self::of_job(&Job::Free(buffer)),
            Step::Run { work, .. } => Self::of_job(&Job::Work(work)),
            Step::Launch { graph, .. } => {
                let mut all = Self::of_nodes(&program.graphs[graph].nodes);
                let mut inner = all.allocates.clone();
                inner.retain(|buffer| all.frees.contains(buffer));
                all.reads.retain(|cell| !inner.contains(&cell.buffer));
                all.writes.retain(|cell| !inner.contains(&cell.buffer));
                all.allocates.retain(|buffer| !inner.contains(buffer));
                all.frees.retain(|buffer| !inner.contains(buffer));
                all
            }
            _ => Self::default(),
        }
    }

    fn add(&mut self, job: &Job) {
        match job {
            Job::Work(Work::Fill { to, .. }) => self.writes.push(*to),
            Job::Work(Work::Copy { from, to, .. }) => {
                self.reads.push(*from);
                self.writes.push(*to);
            }
            Job::Allocate(buffer) => self.allocates.push(*buffer),
            Job::Free(buffer) => self.frees.push(*buffer),
            Job::Child(body) | Job::Conditional(body) => {
                body.iter().for_each(|node| self.add(&node.job));
            }
            _ => {}
        }
    }

    /// The buffers that it reads or writes, and that something else has to allocate.
    pub fn used(&self) -> Vec<Buffer> {
        let mut used = Vec::new();
        for Cell { buffer, .. } in self.reads.iter().chain(&self.writes) {
            if *buffer != RESULTS && !used.contains(buffer) && !self.allocates.contains(buffer) {
                used.push(*buffer);
            }
        }
        used
    }

    /// Whether the result depends on which of the two runs first.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.writes.iter().any(|cell| other.reads.contains(cell) || other.writes.contains(cell))
            || self.reads.iter().any(|cell| other.writes.contains(cell))
    }
}

/// Calls `visit` on all the work of a job, in an order that its edges allow.
pub fn each_work(job: &Job, visit: &mut impl FnMut(Work)) {
    match job {
        Job::Work(work) => visit(*work),
        Job::Child(body) | Job::Conditional(body) => {
            body.iter().for_each(|node| each_work(&node.job, visit));
        }
        _ => {}
    }
}

/// Runs the program one step after another.
pub fn right_result(program: &Program) -> Vec<u64> {
    let mut memory = BTreeMap::new();
    let mut run = |work| match work {
        Work::Fill { to, value, .. } => drop(memory.insert(to, value)),
        Work::Copy { from, to, .. } => drop(memory.insert(to, memory[&from])),
        _ => {}
    };
    for step in &program.steps {
        match *step {
            Step::Run { work, .. } => run(work),
            Step::Launch { graph, .. } => {
                program.graphs[graph].nodes.iter().for_each(|node| each_work(&node.job, &mut run));
            }
            _ => {}
        }
    }
    let mut result = vec![0; RESULT_SLOTS];
    for (cell, value) in memory.into_iter().take_while(|(cell, _)| cell.buffer == RESULTS) {
        result[cell.slot] = value.into();
    }
    result
}
