//! Conditional nodes. No kernel here can set a condition, so its default value decides.

use std::sync::Arc;

use super::{GraphState, NodeKind};
use crate::boundary::Ptr;
use crate::boundary::layout::ConditionalParams;
use crate::handle::{Condition, Context, Graph};
use crate::state::Sim;
use crate::status::{Error, Res, require};

const ASSIGN_DEFAULT: u32 = 1;
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;
/// The driver documents no limit. This one keeps a wild size from exhausting memory.
const MAX_BODIES: u32 = 1 << 16;

pub struct ConditionState {
    pub(super) graph: Graph,
    context: Context,
    value: u32,
    used: bool,
}

#[derive(Clone)]
pub struct Conditional {
    pub(super) form: u32,
    /// The caller is given this array, and may read it for as long as the node lives.
    pub(super) bodies: Arc<[Graph]>,
    /// The body that a launch runs, which need not exist.
    pub(super) chosen: usize,
}

impl Sim {
    pub fn condition_create(
        &mut self,
        graph: Graph,
        context: Context,
        default: u32,
        flags: u32,
    ) -> Res<Condition> {
        require(flags & !ASSIGN_DEFAULT == 0)?;
        self.graphs.check(graph)?;
        let context = self.context_or_current(context)?;
        let value = if flags == ASSIGN_DEFAULT { default } else { 0 };
        Ok(self.conditions.insert(ConditionState { graph, context, value, used: false }))
    }

    /// Makes the node's empty bodies, and tells the caller where they are listed.
    pub(super) fn plan_conditional(&mut self, params: Ptr<ConditionalParams>) -> Res<NodeKind> {
        let given = params.read()?;
        let context = self.context_or_current(given.context)?;
        let condition = self.conditions.get_mut(given.condition)?;
        let (most, chosen) = match given.form {
            IF => (2, usize::from(condition.value == 0)),
            // A loop that nothing can end runs once.
            WHILE => (1, usize::from(condition.value == 0)),
            SWITCH => (MAX_BODIES, condition.value as usize),
            _ => return Err(Error::InvalidValue),
        };
        require((1..=most).contains(&given.size))?;
        require(!condition.used && condition.context == context)?;
        condition.used = true;
        let body = |_| self.graphs.insert(GraphState { embedded: true, ..GraphState::default() });
        let bodies: Arc<[Graph]> = (0..given.size).map(body).collect();
        params.write(ConditionalParams { bodies: bodies.as_ptr().expose_provenance(), ..given })?;
        Ok(NodeKind::Conditional(Conditional { form: given.form, bodies, chosen }))
    }

    /// Whether the graph has a memory or conditional node. Such a graph cannot be cloned, be a
    /// child, or have two executables.
    pub(super) fn is_unique(&self, graph: Graph) -> Res<bool> {
        let state = self.graphs.get(graph)?;
        let is_conditional = |node| matches!(self.node_kind(node), Ok(NodeKind::Conditional(_)));
        Ok(!state.memory.is_empty() || state.nodes.iter().copied().any(is_conditional))
    }

    pub(super) fn refuse_if_unique(&self, graph: Graph) -> Res {
        (!self.is_unique(graph)?).then_some(()).ok_or(Error::NotSupported)
    }
}
