//! Allocations that outlive the launch which made them.

use crate::support::*;

/// A graph that allocates a cell and leaves 1 in it, its allocation node, and the cell.
fn producer(gpu: &Gpu) -> (Word, Word, Word) {
    let graph = make!(cuGraphCreate(0));
    let (node, address) = alloc_node(graph, &[]);
    gpu.copy_node(graph, &[node], gpu.one, address);
    (graph, node, address)
}

fn memory_type(address: Word) -> u32 {
    let mut found = 9u32;
    ok!(cuPointerGetAttributes(1, [2u32].as_ptr(), [&raw mut found].as_ptr(), address));
    found
}

#[test]
fn another_graph_can_free_what_one_allocated() {
    with_gpu(|gpu| {
        let (first, alloc, address) = producer(gpu);
        let second = make!(cuGraphCreate(0));
        let free = free_node(second, &[gpu.copy_node(second, &[], address, gpu.out)], address);
        let mut params = [0u64; 15];
        ok!(cuGraphMemAllocNodeGetParams(alloc, &raw mut params));
        assert_eq!(params[13..], [4, address]);
        assert_eq!(ask!(cuGraphMemFreeNodeGetParams(free)), address);
        let [first, second] = [first, second].map(instantiate);
        for _ in 0..2 {
            assert_eq!(memory_type(address), 0);
            ok!(cuGraphLaunch(first, gpu.a));
            assert_eq!(memory_type(address), 2);
            ok!(cuGraphLaunch(second, gpu.a));
            assert_eq!(read(gpu.out), 1);
        }
        assert_eq!(call!(cuGraphLaunch(second, gpu.a)), 1, "there is nothing to free");
    });
}

#[test]
fn auto_free_allows_a_relaunch_and_the_last_allocation_outlives_its_graph() {
    with_gpu(|gpu| {
        let (graph, _, address) = producer(gpu);
        let exec = make!(cuGraphInstantiateWithFlags(graph, 1));
        ok!(cuGraphLaunch(exec, gpu.a));
        ok!(cuGraphLaunch(exec, gpu.a));
        ok!(cuGraphExecDestroy(exec));
        ok!(cuGraphDestroy(graph));
        assert_eq!(read(address), 1);
        ok!(cuMemFree_v2(address));
        assert_eq!(call!(cuMemFree_v2(address)), 1);
    });
}

#[test]
fn an_update_counts_as_the_one_instantiation_of_a_graph_with_memory_nodes() {
    with_gpu(|gpu| {
        let [first, second] = [(); 2].map(|()| producer(gpu).0);
        let [exec, rival] = [first, second].map(instantiate);
        let update = || call!(cuGraphExecUpdate_v2(exec, second, [NULL; 3].as_mut_ptr()));
        assert_eq!(update(), 801);
        ok!(cuGraphExecDestroy(rival));
        assert_eq!([update(), update()], [0, 0]);
        let instantiate = |graph| call!(cuGraphInstantiateWithFlags([NULL].as_mut_ptr(), graph, 0));
        assert_eq!([first, second].map(instantiate), [0, 801]);
    });
}
