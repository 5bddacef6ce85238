//! A process's place in a job of several ranks, and what the others were doing at its latest long wait.

use std::collections::{BTreeSet, VecDeque};

use graphwarden_core::event::{ExecId, GraphLaunched, InputAwaited, Labelled, ThreadId, WaitKind};
use graphwarden_core::flight::THREADS;
use graphwarden_core::hash::{KernelId, Variant};

use super::{Standing, Waits};

/// How many of the latest graph launches can be compared.
const RECENT: usize = 64;
const MAX_ENDED: usize = 1024;

#[derive(Clone, PartialEq)]
enum Job {
    Named(u32),
    /// For want of a name, the ranks that run one command are taken for one job.
    Command(Vec<u8>),
}

#[derive(Clone, Copy)]
pub struct GraphLaunch {
    pub variant: Variant,
    pub exec: ExecId,
    pub lead: KernelId,
}

/// The latest graph launches, by their numbers in the process.
#[derive(Clone, Default)]
pub struct Sequence {
    pub count: u64,
    recent: VecDeque<GraphLaunch>,
}

impl Sequence {
    pub fn get(&self, number: u64) -> Option<GraphLaunch> {
        let back = self.count.checked_sub(number)?.checked_sub(1)?;
        self.recent.iter().nth_back(usize::try_from(back).ok()?).copied()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Ended,
    NotWaiting,
    /// In a long wait, with the number of the first graph launch that it has before it.
    Waiting {
        standing: Standing,
        first_graph: Option<u64>,
    },
}

#[derive(Clone)]
pub struct Peer {
    pub rank: u32,
    pub pid: u32,
    pub activity: Activity,
    /// The thread that launches its work is blocked on a socket or a pipe, or a kernel may be polling.
    pub awaits_input: bool,
    pub graphs: Sequence,
}

#[derive(Default)]
pub struct Ranks {
    member: Option<(Job, u32)>,
    /// Zero where the launcher does not say.
    pub size: u32,
    /// Whether it has a kernel of NCCL's.
    pub has_collectives: bool,
    pub graphs: Sequence,
    /// One for each other rank, as of the latest `Waiting`.
    pub peers: Vec<Peer>,
    ended: Vec<Peer>,
    /// The thread of the latest launch.
    pub(super) launcher: ThreadId,
    awaiting_input: BTreeSet<ThreadId>,
}

impl Ranks {
    pub(super) fn labelled(&mut self, labelled: &Labelled, command: &[u8]) {
        let job = match labelled.job {
            0 => Job::Command(command[..command.len().min(256)].into()),
            job => Job::Named(job),
        };
        let rank = labelled.rank.checked_sub(1).or(labelled.local_rank.checked_sub(1));
        (self.member, self.size) = (rank.map(|rank| (job, rank)), labelled.ranks);
    }

    pub(super) fn input_awaited(&mut self, thread: ThreadId, input: &InputAwaited) {
        if input.is_waiting == 0 {
            self.awaiting_input.remove(&thread);
        } else if self.awaiting_input.len() < THREADS {
            self.awaiting_input.insert(thread);
        }
    }

    #[inline]
    pub(super) fn launched(&mut self, thread: ThreadId, launch: &GraphLaunched) {
        self.launcher = thread;
        self.graphs.count += 1;
        if self.member.is_some() {
            if self.graphs.recent.len() == RECENT {
                self.graphs.recent.pop_front();
            }
            let (variant, exec, lead) = (launch.work.variant(), launch.exec, launch.work.lead);
            self.graphs.recent.push_back(GraphLaunch { variant, exec, lead });
        }
    }

    #[inline]
    pub(super) fn graph_launches(&self) -> u64 {
        self.graphs.count
    }

    pub fn rank(&self) -> Option<u32> {
        self.member.as_ref().map(|(_, rank)| *rank)
    }

    pub fn is_peer_of(&self, other: &Self) -> bool {
        let both = self.member.as_ref().zip(other.member.as_ref());
        both.is_some_and(|(own, other)| own.0 == other.0 && own.1 != other.1)
            && self.size == other.size
    }

    /// Whether its work may wait for a rank that is not among `peers`.
    pub fn has_unseen_peers(&self) -> bool {
        match self.size {
            0 => self.has_collectives && self.peers.is_empty(),
            size => self.peers.len() + 1 < size as usize,
        }
    }

    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty() || self.has_unseen_peers()
    }

    pub fn peer_ended(&mut self, peer: &Peer) {
        self.ended.retain(|earlier| earlier.rank != peer.rank);
        let peer = Peer { activity: Activity::Ended, graphs: Sequence::default(), ..*peer };
        self.ended.extend((self.ended.len() < MAX_ENDED).then_some(peer));
    }

    /// A rank's helpers inherit its number, so of several the one that waits, or has launched the most,
    /// stands for it.
    pub fn set_peers(&mut self, mut running: Vec<Peer>) {
        running.extend(self.ended.iter().cloned());
        running.sort_by_key(|peer| {
            let is = |activity| peer.activity == activity;
            (peer.rank, is(Activity::Ended), is(Activity::NotWaiting), !peer.graphs.count)
        });
        running.dedup_by_key(|peer| peer.rank);
        self.peers = running;
    }
}

impl Waits {
    /// This process as the other ranks of its job see it.
    pub fn as_peer(&self, pid: u32) -> Option<Peer> {
        let for_work = self.open.values().filter(|wait| wait.latest.kind != WaitKind::CLOSING);
        let wait = for_work.max_by_key(|wait| (wait.standing, wait.latest.waited));
        let activity = wait.map_or(Activity::NotWaiting, |wait| Activity::Waiting {
            standing: wait.standing,
            first_graph: wait.launches().filter(|it| it.is_graph()).map(|it| it.number).min(),
        });
        let Ranks { launcher, awaiting_input, graphs, .. } = &self.ranks;
        let awaits_input = wait.map_or(awaiting_input.contains(launcher), |it| it.may_await_host);
        Some(Peer { rank: self.ranks.rank()?, pid, activity, awaits_input, graphs: graphs.clone() })
    }
}
