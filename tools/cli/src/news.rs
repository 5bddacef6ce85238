//! Says each kind of error and warning in one line, as it comes up.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use graphwarden_daemon::analysis::News;
use graphwarden_daemon::service::Notice;

use crate::gate::suppressions::Rules;
use crate::say;
use crate::view::shortened;

const MOST_WAITING: usize = 256;
/// A command that ends sooner needs no word ahead of its report.
const SHORT_RUN: Duration = Duration::from_secs(1);

/// For a daemon, whose log is all that some people will read.
pub fn log() -> Option<SyncSender<Notice>> {
    start(Duration::ZERO, |notice| match notice {
        Notice::News(news) => tell(&news),
        Notice::RecordingFailed(cause) => {
            say(&format!("the recording has stopped, and all else goes on: {cause}"))
        }
    })
}

/// For `run`, whose report comes only when the command ends.
pub fn foretell(suppressions: Rules) -> Option<SyncSender<Notice>> {
    start(SHORT_RUN, move |notice| match notice {
        Notice::News(news) if news.running && suppressions.first(&news.finding).is_none() => {
            tell(&news)
        }
        _ => {}
    })
}

fn tell(News { process, finding, .. }: &News) {
    say(&format!(
        "{process}: {} {}: {}",
        finding.severity,
        finding.id,
        shortened(&finding.summary)
    ));
}

/// The thread is never joined, so that a stalled stderr cannot hold up the end.
fn start(delay: Duration, tell: impl Fn(Notice) + Send + 'static) -> Option<SyncSender<Notice>> {
    let (notice_tx, notice_rx) = sync_channel(MOST_WAITING);
    let tell_all = move || {
        thread::sleep(delay);
        notice_rx.into_iter().for_each(tell);
    };
    thread::Builder::new().name("news".into()).spawn(tell_all).ok().map(|_| notice_tx)
}
