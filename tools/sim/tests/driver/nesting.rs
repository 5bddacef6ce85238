//! Graphs that belong to a node: children and conditional bodies.

use crate::support::*;

const IF: u64 = 0;
const WHILE: u64 = 1;
const SWITCH: u64 = 2;

/// Gives the node and its bodies.
fn conditional(gpu: &Gpu, graph: Word, form: u64, size: u64, value: u32) -> (Word, Vec<Word>) {
    let handle = make!(cuGraphConditionalHandleCreate(graph, gpu.context, value, 1));
    let mut params = [0u64; 32];
    params[..6].copy_from_slice(&[13, 0, handle, size << 32 | form, NULL, gpu.context]);
    let node = make!(cuGraphAddNode_v2(graph, NULL, NULL, 0, &raw mut params));
    (node, (0..size).map(|index| peek(params[4] + 8 * index)).collect())
}

#[test]
fn the_default_value_chooses_the_body() {
    with_gpu(|gpu| {
        let cases = [
            (IF, 1, 5, 1),
            (IF, 1, 0, 0),
            (IF, 2, 0, 2),
            (WHILE, 1, 0, 0),
            (SWITCH, 3, 2, 3),
            (SWITCH, 3, 3, 0),
        ];
        for (form, size, value, expected) in cases {
            let (graph, cell) = (make!(cuGraphCreate(0)), upload(&[0u32]));
            let (node, bodies) = conditional(gpu, graph, form, size, value);
            for (body, mark) in bodies.into_iter().zip(1..) {
                ok!(cuStreamBeginCaptureToGraph(gpu.b, body, NULL, NULL, 0, 0));
                gpu.spin(gpu.b);
                gpu.launch(gpu.b, c"gw_signal", &[cell, mark]);
                assert_eq!(end_capture(gpu.b), (0, body));
            }
            gpu.copy_node(graph, &[node], cell, gpu.out);
            run_once(graph, gpu.a);
            assert_eq!(read(gpu.out), expected);
        }
    });
}

#[test]
fn a_conditional_graph_is_restricted_but_its_body_takes_edges() {
    with_gpu(|gpu| {
        let (graph, mut out) = (make!(cuGraphCreate(0)), NULL);
        let (node, bodies) = conditional(gpu, graph, IF, 1, 1);
        let [first, second] = [(); 2].map(|()| gpu.spin_node(bodies[0], &[]));
        assert_eq!(add_edge(bodies[0], first, second), 0);
        assert_eq!(ask!(cuGraphNodeGetType(node)), 13);
        assert_eq!(call!(cuGraphChildGraphNodeGetGraph(node, &raw mut out)), 1);
        instantiate(graph);
        ok!(cuGraphRemoveDependencies(bodies[0], &raw const first, &raw const second, 1));
        assert_eq!(call!(cuGraphInstantiateWithFlags(&raw mut out, graph, 0)), 801);
        assert_eq!(call!(cuGraphClone(&raw mut out, graph)), 801);
        assert_eq!(call!(cuGraphDestroy(bodies[0])), 1);
    });
}

#[test]
fn a_new_child_needs_the_edges_that_the_embedded_one_had() {
    with_gpu(|gpu| {
        let (parent, child) = (make!(cuGraphCreate(0)), make!(cuGraphCreate(0)));
        let [first, second] = [(); 2].map(|()| gpu.spin_node(child, &[]));
        let node = make!(cuGraphAddChildGraphNode(parent, NULL, 0, child));
        let embedded = ask!(cuGraphChildGraphNodeGetGraph(node));
        let inner = nodes(embedded);
        assert_eq!(add_edge(embedded, inner[0], inner[1]), 0);
        let exec = instantiate(parent);
        ok!(cuGraphRemoveDependencies(embedded, &raw const inner[0], &raw const inner[1], 1));
        assert_eq!(call!(cuGraphExecChildGraphNodeSetParams(exec, node, child)), 910);
        assert_eq!(add_edge(child, first, second), 0);
        ok!(cuGraphExecChildGraphNodeSetParams(exec, node, child));
    });
}
