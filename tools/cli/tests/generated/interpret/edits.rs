//! Changes a graph or an executable in place.

use super::objects::Built;
use super::work::Parameters;
use super::{Machine, NULL};
use crate::program::{Edit, Job};

impl Machine<'_> {
    pub(super) fn edit(&self, index: usize, edit: Edit, step: usize) {
        let (Built { handle, nodes }, graph) = (self.graph(index), &self.program.graphs[index]);
        match edit {
            Edit::AddNode => {
                let new = &graph.nodes[nodes.len()];
                let after: Vec<_> = new.after.iter().map(|earlier| nodes[*earlier]).collect();
                let node = self.add_node(handle, &after, &new.job);
                self.objects()
                    .graphs
                    .entry(graph.object)
                    .and_modify(|built| built.nodes.push(node));
            }
            Edit::AddEdge { from, to } => {
                let (from, to) = (&raw const nodes[from], &raw const nodes[to]);
                match step % 2 {
                    0 => cu!(self, cuGraphAddDependencies(handle, from, to, 1)),
                    _ => cu!(self, cuGraphAddDependencies_v2(handle, from, to, NULL, 1)),
                }
            }
            Edit::SetParameters { node } => {
                let Job::Work(work) = graph.nodes[node].job else {
                    unreachable!("only work gets new parameters")
                };
                let node = nodes[node];
                self.with_parameters(work, |parameters| match parameters {
                    Parameters::Kernel(kernel) => {
                        cu!(self, cuGraphKernelNodeSetParams_v2(node, kernel))
                    }
                    Parameters::Copy(copy) => cu!(self, cuGraphMemcpyNodeSetParams(node, copy)),
                    Parameters::Memset(memset) => {
                        cu!(self, cuGraphMemsetNodeSetParams(node, memset))
                    }
                    Parameters::Host(host) => cu!(self, cuGraphHostNodeSetParams(node, host)),
                })
            }
        }
    }

    /// An executable's nodes go by the handles of its first graph, whatever updates came since.
    pub(super) fn patch(&self, exec: usize, node: usize, graph: usize) {
        let job = &self.program.graphs[graph].nodes[node].job;
        let Built { handle: exec, nodes } = self.exec(exec);
        let (node, context) = (nodes[node], self.current().handle);
        match job {
            Job::Work(work) => self.with_parameters(*work, |parameters| match parameters {
                Parameters::Kernel(kernel) => {
                    cu!(self, cuGraphExecKernelNodeSetParams_v2(exec, node, kernel))
                }
                Parameters::Copy(copy) => {
                    cu!(self, cuGraphExecMemcpyNodeSetParams(exec, node, copy, context))
                }
                Parameters::Memset(memset) => {
                    cu!(self, cuGraphExecMemsetNodeSetParams(exec, node, memset, context))
                }
                Parameters::Host(host) => cu!(self, cuGraphExecHostNodeSetParams(exec, node, host)),
            }),
            Job::Child(body) => {
                let child = self.child(body);
                cu!(self, cuGraphExecChildGraphNodeSetParams(exec, node, child));
                cu!(self, cuGraphDestroy(child));
            }
            _ => unreachable!("only work and child graphs are patched"),
        }
    }
}
