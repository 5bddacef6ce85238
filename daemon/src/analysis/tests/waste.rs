//! Which private pools are a waste.

use super::*;

const MIB: u64 = 1 << 20;

impl Program {
    /// A graph with `temporaries` MiB of those, in a pool of its own or in that of `partners`.
    fn pooled(&mut self, temporaries: u64, partners: &[ExecId]) -> ExecId {
        let pool_bytes = if partners.is_empty() { temporaries * MIB } else { 0 };
        let block_bytes = temporaries * MIB;
        self.with_memory(GraphAllocated { pool_bytes, block_bytes, ..Default::default() }, partners)
    }

    fn with_memory(&mut self, memory: GraphAllocated, partners: &[ExecId]) -> ExecId {
        let exec = self.capture_at(1);
        let data = Vec::from_iter(partners.iter().flat_map(|it| it.0.to_le_bytes()));
        let event = Event::new(self.now, GraphAllocated { exec, is_private: 1, ..memory }, &data);
        self.analysis.feed(ProcessKey(0), &event);
        exec
    }

    fn take_turns(&mut self, graphs: &[ExecId]) -> &mut Self {
        for &exec in graphs.iter().cycle().take(40) {
            self.launch(exec, 1, 0).wait(100);
        }
        self
    }

    /// The summaries, once the process has ended.
    fn waste(&mut self) -> Vec<String> {
        self.emit(ProcessEnded {});
        let findings = self.report().findings.into_iter();
        findings.filter(|it| it.id == FindingId::GraphMemoryWaste).map(|it| it.summary).collect()
    }
}

fn separate(sizes: &[u64]) -> (Program, Vec<ExecId>) {
    let mut program = Program::default();
    let graphs = sizes.iter().map(|&size| program.pooled(size, &[])).collect();
    (program, graphs)
}

#[test]
fn all_but_the_largest_pool_is_saved_also_where_the_graphs_are_destroyed_at_exit() {
    let (mut program, graphs) = separate(&[300, 500, 400]);
    program.take_turns(&graphs);
    graphs.iter().for_each(|&exec| program.emit(GraphGone { exec, reserved: 0 }));
    let waste = program.waste();
    assert!(waste.len() == 1 && waste[0].contains("save 700 MiB"), "{waste:?}");
}

#[test]
fn little_memory_or_a_small_share_is_nothing() {
    for sizes in [&[100, 100, 100][..], &[4000, 500]] {
        let (mut program, graphs) = separate(sizes);
        assert_eq!(program.take_turns(&graphs).waste(), [""; 0], "{sizes:?}");
    }
}

#[test]
fn graphs_on_different_streams_need_their_own_pools() {
    let (mut program, graphs) = separate(&[500, 500]);
    program.take_turns(&graphs).on(1).take_turns(&graphs[1..]);
    assert_eq!(program.waste(), [""; 0]);
}

#[test]
fn a_graph_that_spans_two_sets_of_segments_shows_them_to_be_one_pool() {
    let (mut program, mut graphs) = separate(&[500, 500]);
    graphs.push(program.pooled(1000, &graphs));
    assert_eq!(program.take_turns(&graphs).waste(), [""; 0]);
}

#[test]
fn a_librarys_own_pool_is_left_to_it() {
    let (mut program, bytes) = (Program::default(), 500 * MIB);
    let memory = GraphAllocated {
        pool_bytes: bytes,
        block_bytes: bytes,
        is_managed: 1,
        ..Default::default()
    };
    let graphs = [(); 4].map(|()| program.with_memory(memory, &[]));
    assert_eq!(program.take_turns(&graphs[..2]).waste(), [""; 0]);
}

#[test]
fn a_graph_that_outlives_the_capture_of_its_successor_wastes_nothing() {
    for is_replayed in [true, false] {
        let (mut program, old) = separate(&[500]);
        program.take_turns(&old[..usize::from(is_replayed)]);
        let new = program.pooled(500, &[]);
        program.emit(GraphGone { exec: old[0], reserved: 0 });
        assert_eq!(program.take_turns(&[new]).waste(), [""; 0]);
    }
}

#[test]
fn a_pool_is_unused_only_if_none_of_its_graphs_ran_in_a_process_that_did_its_work() {
    let (mut program, graphs) = separate(&[500, 600]);
    program.take_turns(&graphs[..1]);
    assert_eq!(program.analysis.findings(ProcessKey(0)).unwrap(), []);
    assert_eq!(program.waste(), ["600 MiB are held for graphs that were never replayed"]);

    let (mut program, largest) = separate(&[600]);
    let small = program.pooled(10, &largest);
    assert_eq!(program.take_turns(&[small]).waste(), [""; 0]);
    assert_eq!(separate(&[500, 600]).0.waste(), [""; 0]);
}
