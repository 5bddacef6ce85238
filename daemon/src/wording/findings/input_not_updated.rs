//! `input-not-updated`.

use crate::state::python_findings::{Role, SentFinding, StaleInput};
use crate::wording::page::Page;
use crate::wording::text::Text;
use crate::wording::wrong_results::{operations, subject, values};

pub const PAGE: Page = Page {
    order: 58,
    headline: "New data goes to another buffer than the one that the graph reads.",
    meaning: "A graph reads the addresses and sizes of its capture. Assigning another tensor to the \
        same name changes nothing for it, and neither does filling only a part of the old one.",
    calls: &[
        "with torch.cuda.graph(graph):",
        "    y = model(x)",
        "x = batch.cuda()          # another tensor; x.copy_(batch) was meant",
        "graph.replay()            # reads the old x",
    ],
    detection: "Only under --verify, for PyTorch. It follows the tensors that the captured operations \
        read, and what the program writes to them between replays. If the old tensor has been freed, \
        the finding is stale-pointer.",
    thresholds: &[],
    repair: None,
    fix: "Keep the tensors that were captured, and refill all of each with copy_() before a replay. Pad \
        shorter data, or capture a graph for each shape.",
    advice: &[],
};

pub fn text(input: StaleInput, sent: &SentFinding) -> Text {
    let (summary, changed, cause, cost, fix) = match input {
        StaleInput::Rebound => (
            match &*sent.subject {
                "" => {
                    "new data goes to another tensor, and the graph still reads the old one".into()
                }
                name => {
                    format!("{name} is another tensor now, and the graph still reads the old one")
                }
            } + &values(sent, ["{} at capture", "{} now"]),
            "the program made another tensor",
            "The graph has the address of the tensor that was captured, and knows nothing of Python's names.",
            "Every replay computes on the old data, with no error.",
            "Keep the tensor that was captured, and write new data into it with copy_(), as in x.copy_(batch), \
             where the program now assigns another.",
        ),
        StaleInput::Partial => (
            format!("only part of {} is filled before a replay", subject(sent, "an input"))
                + &values(sent, ["the graph reads {}", "the program filled {}"]),
            "the program filled a part of it",
            "The graph has the sizes of the capture, so it reads the whole tensor at every replay.",
            "The rest still holds earlier data, which enters sums, means and gradients with no error.",
            "Fill the rest too, with zero_() or a padding value, and mask it out of the result. Or capture a \
             graph for each shape.",
        ),
    };
    let sites = [(Role::Operation, "the captured line reads the input"), (Role::Changed, changed)];
    let operations = operations(sent, &sites);
    Text {
        summary,
        operations,
        cause: cause.into(),
        cost: cost.into(),
        fix: fix.into(),
        ..Text::default()
    }
}
