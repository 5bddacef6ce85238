//! Building, reading, launching and updating graphs.

use crate::support::*;

/// The call's result, the reason, and the node at fault.
fn update(exec: Word, graph: Word) -> (u32, u32, Word) {
    let mut info = [0u64; 3];
    let result = call!(cuGraphExecUpdate_v2(exec, graph, &raw mut info));
    (result, info[0] as u32, info[1])
}

#[test]
fn an_update_changes_later_launches_only() {
    with_gpu(|gpu| {
        let second_out = upload(&[0u32]);
        let exec = instantiate(capture(gpu.a, || gpu.copy(gpu.a, gpu.one, gpu.out)));
        ok!(cuGraphLaunch(exec, gpu.a));
        let next = capture(gpu.a, || gpu.launch(gpu.a, c"gw_copy", &[gpu.two, second_out, 1]));
        assert_eq!(update(exec, next), (0, 0, NULL));
        ok!(cuGraphLaunch(exec, gpu.a));
        assert_eq!((read(gpu.out), read(second_out)), (1, 2));
    });
}

#[test]
fn an_update_needs_the_same_nodes_edges_and_edge_order() {
    with_gpu(|gpu| {
        let build = |sources: &[usize]| {
            let graph = make!(cuGraphCreate(0));
            let first = gpu.spin_node(graph, &[]);
            let chain = [first, gpu.spin_node(graph, &[first])];
            let after: Vec<Word> = sources.iter().map(|index| chain[*index]).collect();
            (graph, gpu.spin_node(graph, &after))
        };
        let exec = instantiate(build(&[0, 1]).0);
        assert_eq!(update(exec, build(&[0, 1]).0), (0, 0, NULL));
        let (swapped, _) = build(&[1, 0]);
        assert!(matches!(update(exec, swapped), (910, 2, _)));
        let (fewer_edges, last) = build(&[1]);
        assert_eq!(update(exec, fewer_edges), (910, 2, last));
        assert_eq!(update(exec, make!(cuGraphCreate(0))), (910, 2, NULL));
        assert_eq!(update(exec, NULL), (1, 1, NULL));
    });
}

#[test]
fn a_refused_update_names_its_reason_and_changes_nothing() {
    with_gpu(|gpu| {
        let pinned = make!(cuMemAllocHost_v2(4));
        let copy_from = |source| capture(gpu.a, || ok!(cuMemcpyAsync(gpu.out, source, 4, gpu.a)));
        let exec = instantiate(copy_from(gpu.one));
        let from_host = copy_from(pinned);
        assert_eq!(update(exec, from_host), (910, 5, nodes(from_host)[0]));
        let kernel = capture(gpu.a, || gpu.spin(gpu.a));
        let (mut node, mut reason) = (NULL, 0u32);
        assert_eq!(call!(cuGraphExecUpdate(exec, kernel, &raw mut node, &raw mut reason)), 910);
        assert_eq!((reason, node), (3, nodes(kernel)[0]));
        ok!(cuGraphLaunch(exec, gpu.a));
        assert_eq!(read(gpu.out), 1);
    });
}

#[test]
fn one_node_of_an_executable_can_be_changed_or_disabled() {
    with_gpu(|gpu| {
        let graph = make!(cuGraphCreate(0));
        let node = gpu.copy_node(graph, &[], gpu.one, gpu.out);
        let exec = instantiate(graph);
        gpu.with_params(c"gw_copy", &[gpu.two, gpu.out, 1], |params| {
            ok!(cuGraphExecKernelNodeSetParams_v2(exec, node, params))
        });
        for (enabled, expected) in [(0, 0), (1, 2)] {
            ok!(cuGraphNodeSetEnabled(exec, node, enabled));
            ok!(cuGraphLaunch(exec, gpu.a));
            assert_eq!(read(gpu.out), expected);
        }
        let mut params = [0u64; 9];
        ok!(cuGraphKernelNodeGetParams_v2(node, &raw mut params));
        assert_eq!(params[0], gpu.function(c"gw_copy_s"));
        assert_eq!(peek::<Word>(peek(params[5])), gpu.one, "the graph keeps its own arguments");
    });
}

#[test]
fn duplicate_edges_and_cycles_are_refused() {
    with_gpu(|gpu| {
        let graph = make!(cuGraphCreate(0));
        let first = gpu.spin_node(graph, &[]);
        let second = gpu.spin_node(graph, &[first]);
        assert_eq!(add_edge(graph, first, second), 1);
        assert_eq!(add_edge(graph, second, first), 0);
        assert_eq!(call!(cuGraphInstantiateWithFlags([NULL].as_mut_ptr(), graph, 0)), 1);
        ok!(cuGraphRemoveDependencies(graph, &raw const first, &raw const second, 1));
        instantiate(graph);
    });
}

#[test]
fn a_graph_that_allocates_is_restricted() {
    with_gpu(|gpu| {
        let (graph, mut out) = (make!(cuGraphCreate(0)), NULL);
        let (alloc, address) = alloc_node(graph, &[]);
        let writer = gpu.copy_node(graph, &[alloc], gpu.one, address);
        assert_eq!(call!(cuGraphClone(&raw mut out, graph)), 801);
        assert_eq!(
            call!(cuGraphRemoveDependencies(graph, &raw const alloc, &raw const writer, 1)),
            801
        );
        let exec = instantiate(graph);
        assert_eq!(call!(cuGraphInstantiateWithFlags(&raw mut out, graph, 0)), 801);
        ok!(cuGraphLaunch(exec, gpu.a));
        assert_eq!(read(address), 1);
        assert_eq!(call!(cuGraphLaunch(exec, gpu.a)), 1, "its allocation is still live");
        ok!(cuMemFreeAsync(address, gpu.a));
        ok!(cuGraphLaunch(exec, gpu.a));
        assert_eq!(read(address), 1);
    });
}

#[test]
fn a_child_graph_is_a_copy_that_runs_between_its_neighbours() {
    with_gpu(|gpu| {
        let [first, second] = [0u32; 2].map(|zero| upload(&[zero]));
        let (parent, child) = (make!(cuGraphCreate(0)), make!(cuGraphCreate(0)));
        gpu.copy_node(child, &[gpu.spin_node(child, &[])], first, second);
        let before = gpu.copy_node(parent, &[gpu.spin_node(parent, &[])], gpu.two, first);
        let mut params = [0u64; 32];
        (params[0], params[2]) = (4, child);
        let node = make!(cuGraphAddNode_v2(parent, &raw const before, NULL, 1, &raw mut params));
        ok!(cuGraphDestroy(child));
        gpu.copy_node(parent, &[node], second, gpu.out);
        let clone = make!(cuGraphClone(parent));
        ok!(cuGraphDestroy(parent));
        run_once(clone, gpu.a);
        assert_eq!(read(gpu.out), 2);
    });
}

#[test]
fn event_nodes_order_graphs_on_different_streams() {
    with_gpu(|gpu| {
        let event = make!(cuEventCreate(0));
        let producer = capture(gpu.a, || {
            gpu.spin(gpu.a);
            gpu.copy(gpu.a, gpu.one, gpu.out);
            ok!(cuEventRecordWithFlags(event, gpu.a, 1));
        });
        let consumer = capture(gpu.b, || {
            ok!(cuStreamWaitEvent(gpu.b, event, 1));
            gpu.copy(gpu.b, gpu.two, gpu.out);
        });
        run_once(producer, gpu.a);
        run_once(consumer, gpu.b);
        assert_eq!(read(gpu.out), 2);
    });
}

#[test]
fn launches_of_one_executable_follow_each_other() {
    with_gpu(|gpu| {
        let exec = instantiate(capture(gpu.a, || gpu.copy(gpu.a, gpu.two, gpu.out)));
        gpu.spin(gpu.a);
        ok!(cuGraphLaunch(exec, gpu.a));
        ok!(cuGraphLaunch(exec, gpu.b));
        ok!(cuStreamSynchronize(gpu.b));
        ok!(cuStreamQuery(gpu.a));
    });
}

fn dependencies(node: Word, capacity: usize) -> Vec<Word> {
    let (mut found, mut count) = (vec![7; capacity], capacity);
    ok!(cuGraphNodeGetDependencies(node, found.as_mut_ptr(), &raw mut count));
    let (mut again, mut data, mut count_again) =
        (vec![7; capacity], vec![7u64; capacity], capacity);
    ok!(cuGraphNodeGetDependencies_v2(
        node,
        again.as_mut_ptr(),
        data.as_mut_ptr(),
        &raw mut count_again
    ));
    assert_eq!((&again, count_again, data), (&found, count, vec![0; capacity]));
    assert!(found.drain(count..).all(|spare| spare == NULL));
    found
}

#[test]
fn a_batch_of_edges_is_added_up_to_its_duplicate_and_listed_in_order() {
    with_gpu(|gpu| {
        let graph = make!(cuGraphCreate(0));
        let [a, b, c] = [(); 3].map(|()| gpu.spin_node(graph, &[]));
        let last = gpu.spin_node(graph, &[b]);
        assert_eq!(
            call!(cuGraphAddDependencies(graph, [a, b, c].as_ptr(), [last; 3].as_ptr(), 3)),
            1
        );
        assert_eq!((dependencies(last, 4), dependencies(last, 1)), (vec![b, a], vec![b]));
        ok!(cuGraphRemoveDependencies_v2(graph, &raw const b, &raw const last, NULL, 1));
        assert_eq!(dependencies(last, 4), [a]);
    });
}

#[test]
fn an_update_pairs_nodes_by_their_place_and_not_their_age() {
    with_gpu(|gpu| {
        let (old, new) = (make!(cuGraphCreate(0)), make!(cuGraphCreate(0)));
        let paired = gpu.spin_node(old, &[]);
        gpu.spin_node(old, &[paired, gpu.spin_node(old, &[])]);
        let older = gpu.copy_node(new, &[], gpu.one, gpu.out);
        gpu.spin_node(new, &[gpu.copy_node(new, &[], gpu.two, gpu.out), older]);
        let exec = instantiate(old);
        assert_eq!(update(exec, new), (0, 0, NULL));
        for (disabled, expected) in [(paired, 1), (nodes(old)[1], 2)] {
            ok!(cuGraphNodeSetEnabled(exec, disabled, 0));
            ok!(cuGraphLaunch(exec, gpu.a));
            assert_eq!(read(gpu.out), expected);
            ok!(cuGraphNodeSetEnabled(exec, disabled, 1));
        }
    });
}

#[test]
fn a_node_of_an_unknown_type_orders_its_neighbours() {
    with_gpu(|gpu| {
        let graph = make!(cuGraphCreate(0));
        let first = gpu.copy_node(graph, &[gpu.spin_node(graph, &[])], gpu.one, gpu.out);
        let unknown = make!(cuSimulatedAddNode(graph, &raw const first, 1));
        gpu.copy_node(graph, &[unknown], gpu.two, gpu.out);
        assert_eq!(ask!(cuGraphNodeGetType(unknown)), 1000);
        run_once(make!(cuGraphClone(graph)), gpu.a);
        assert_eq!(read(gpu.out), 2);
    });
}

#[test]
fn an_executable_s_launches_and_uploads_run_one_after_another() {
    with_gpu(|gpu| {
        let graph = capture(gpu.a, || gpu.spin(gpu.a));
        let (exec, cell) = (instantiate(graph), hold(gpu.a));
        ok!(cuGraphLaunch(exec, gpu.a));
        ok!(cuGraphUpload(exec, gpu.b));
        assert_waits_for(gpu.b, cell);

        let cell = hold(gpu.a);
        ok!(cuGraphUpload(exec, gpu.a));
        ok!(cuGraphLaunch(exec, gpu.b));
        assert_waits_for(gpu.b, cell);

        const UPLOAD: u64 = 2;
        let cell = hold(gpu.a);
        let exec = make!(cuGraphInstantiateWithParams(graph, [UPLOAD, gpu.a, 0, 0].as_mut_ptr()));
        ok!(cuGraphUpload(exec, gpu.b));
        assert_waits_for(gpu.b, cell);
    });
}
