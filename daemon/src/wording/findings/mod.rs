//! A file for each finding, which defines its `PAGE`. The file's name is the finding's id:
//! `build.rs` makes `FindingId::StalePointer` and `stale-pointer` of `stale_pointer.rs`.

use super::page::Page;
use crate::finding::FindingId;

macro_rules! pages {
    ($($file:ident $id:ident),*) => {
        $(pub(super) mod $file;)*

        pub fn page(id: FindingId) -> &'static Page {
            match id { $(FindingId::$id => &$file::PAGE),* }
        }
    };
}
with_findings!(pages);

/// In the manual's order.
pub fn ids() -> Vec<FindingId> {
    let mut ids = FindingId::ALL.to_vec();
    ids.sort_by_key(|&id| page(id).order);
    ids
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::Framework;

    #[test]
    fn advice_is_one_to_three_sentences_on_one_line() {
        for &framework in Framework::ALL {
            let texts = Vec::from_iter(
                FindingId::ALL.iter().filter_map(|&id| page(id).advice_for(framework)),
            );
            assert!(!texts.is_empty(), "{framework:?}");
            for text in texts {
                assert!(text.ends_with('.') && text.matches(". ").count() < 3, "{text}");
                assert!(!text.contains('\n') && !text.contains("  "), "{text}");
            }
        }
    }

    #[test]
    fn what_is_built_on_pytorch_shares_its_advice_only_where_that_applies() {
        for framework in [Framework::Inductor, Framework::Vllm] {
            let is_shared =
                |id| page(id).advice_for(framework) == page(id).advice_for(Framework::PyTorch);
            assert!(is_shared(FindingId::WorkEscapedCapture), "{framework:?}");
            // They capture by themselves, so their users have no `torch.cuda.graph` to change.
            assert!(!is_shared(FindingId::GraphStarvation), "{framework:?}");
            assert!(!is_shared(FindingId::InstantiateChurn), "{framework:?}");
        }
    }
}
