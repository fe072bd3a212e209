//! What each stack says a thread is doing, and where in the program.

use facts::{Meaning, Purport, Rest};
use model::profile::{Awaiting, Kind, Location, LocationId, On, StackId, Stacks};

pub type Meanings = fn(&Location) -> Option<Meaning>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    #[default]
    Computes,
    Queued,
    Collects,
    /// It runs in a page fault.
    Faults,
    /// It is blocked in one.
    Pages,
    Disk,
    Server,
    Gil,
    Lock,
    Collective,
    Barrier,
    Device,
    Batch,
    /// In those before this one, the thread has something in hand.
    Sleeps,
    /// For something in a queue or a pipe.
    Data,
    Room,
    Signal,
    Join,
    Reap,
    Results,
    Idle,
    Unknown,
}

impl State {
    pub const COUNT: usize = Self::Unknown as usize + 1;

    /// Ranks that work on devices wait for each other there.
    pub fn is_meeting(self) -> bool {
        matches!(self, Self::Collective | Self::Barrier | Self::Device)
    }

    /// Whether other threads are to supply or finish something.
    pub fn depends(self) -> bool {
        matches!(self, Self::Batch | Self::Data | Self::Room | Self::Signal | Self::Join | Self::Reap | Self::Results)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Digest {
    pub state: State,
    pub is_blocked: bool,
    pub is_queued: bool,
    /// The loop that the thread was started for, where a runtime knows it.
    pub post: Option<Meaning>,
    pub is_loading: bool,
    is_between_tasks: bool,
    call: Option<Purport>,
    /// Among the paths: the program's own interpreted frames, those of packages, its native frames, and those of the
    /// interpreter's standard library.
    paths: [StackId; 4],
}

impl Digest {
    /// The calls that tell the user where this is.
    pub fn path(&self) -> StackId {
        self.paths.into_iter().find(|&path| path != StackId::EMPTY).unwrap_or_default()
    }

    fn enter(&mut self, location: &Location, meaning: Option<Meaning>) {
        let is_interpreted = location.kind == Kind::Python;
        match meaning {
            // A call that leads back into the program says nothing of what that does.
            None if is_interpreted => _ = self.call.take_if(|call| *call != Purport::Collector),
            None | Some(Meaning::Package) => _ = self.call.take_if(|call| !call.prevails() && *call != Purport::Batch),
            // A forked worker still has its parent's frames.
            Some(Meaning::Worker | Meaning::LoaderWorker) => {
                (self.post, self.call, self.is_between_tasks) = (meaning, None, true)
            }
            Some(Meaning::Housekeeping | Meaning::Helper) => self.post = meaning,
            Some(Meaning::Loading) => self.is_loading = true,
            Some(Meaning::Call(inner)) => {
                self.call = self.call.filter(|outer| outer.prevails() || !inner.prevails()).or(Some(inner))
            }
            Some(Meaning::Plumbing | Meaning::Task | Meaning::Rest(_)) => {}
        }
        let is_task = matches!(meaning, None | Some(Meaning::Package | Meaning::Task | Meaning::Loading));
        self.is_between_tasks &= !(is_task && is_interpreted);
        self.is_queued = meaning == Some(Meaning::Rest(Rest::Queued));
        (self.state, self.is_blocked) = match meaning {
            Some(Meaning::Rest(Rest::Queued)) => (self.waiting_awake().unwrap_or(State::Queued), false),
            Some(Meaning::Rest(rest)) => (self.blocked(rest, location.awaiting.as_deref()), true),
            _ => (self.running(), false),
        };
    }

    /// The calls that may spin while they wait.
    fn waiting_awake(&self) -> Option<State> {
        Some(match self.call? {
            Purport::Collective => State::Collective,
            Purport::Barrier => State::Barrier,
            Purport::DeviceWait => State::Device,
            Purport::Spin => State::Lock,
            _ => return None,
        })
    }

    fn running(&self) -> State {
        self.waiting_awake().unwrap_or(match self.call {
            Some(Purport::Collector) => State::Collects,
            Some(Purport::PageFault) => State::Faults,
            Some(Purport::Sync) => State::Disk,
            _ => State::Computes,
        })
    }

    fn blocked(&self, rest: Rest, awaiting: Option<&Awaiting>) -> State {
        let on = awaiting.map_or(On::Unknown, |awaiting| awaiting.on);
        if let Some(state) = self.waiting_awake().filter(|_| on != On::Gil) {
            return state;
        }
        match (self.call, on, rest) {
            (_, On::Gil, _) => State::Gil,
            (Some(Purport::Schedule), ..) => State::Unknown,
            (_, _, Rest::Page) => State::Pages,
            (_, On::Unknown, Rest::Disk) => State::Disk,
            (_, On::Data, _) | (_, _, Rest::Parked) if self.is_between_tasks => State::Idle,
            (Some(Purport::Batch), ..) => State::Batch,
            (Some(Purport::Results), ..) => State::Results,
            (Some(Purport::Reap), ..) | (.., Rest::Child) => State::Reap,
            (Some(Purport::Take), ..) | (_, On::Data, _) => State::Data,
            (Some(Purport::Put), ..) | (_, On::Room, _) => State::Room,
            (Some(Purport::Join), _, Rest::Parked) | (_, On::Thread, _) => State::Join,
            (Some(Purport::Signal), _, Rest::Parked) => State::Signal,
            (Some(Purport::Lock), _, Rest::Parked) | (_, On::Lock, _) => State::Lock,
            (_, On::Server, _) => State::Server,
            (_, On::Client, _) | (.., Rest::Listening) => State::Idle,
            (_, On::Time, _) | (.., Rest::Sleep) => State::Sleeps,
            (_, On::Signal, _) | (.., Rest::Parked) => State::Signal,
            _ => State::Unknown,
        }
    }
}

pub struct States {
    digests: Vec<Digest>,
    /// Only its tree of calls is used, with the profile's ids for locations.
    paths: Stacks,
}

impl States {
    pub fn new(stacks: &Stacks, meanings: Meanings) -> Self {
        let meanings: Vec<_> = stacks.locations().iter().map(meanings).collect();
        let mut paths = Stacks::default();
        let digests = stacks.derive(Digest::default(), |mut digest, id| {
            let (location, meaning) = (stacks.location(id), meanings[id.0 as usize]);
            digest.enter(location, meaning);
            if matches!(meaning, Some(Meaning::Worker | Meaning::LoaderWorker)) {
                digest.paths = Default::default();
            }
            let tier = match (location.kind, meaning) {
                (Kind::Python, None) => 0,
                (Kind::Python, Some(Meaning::Package)) => 1,
                (Kind::Native, None) => 2,
                (Kind::Python, _) => 3,
                _ => return digest,
            };
            digest.paths[tier] = paths.call(digest.paths[tier], id);
            digest
        });
        Self { digests, paths }
    }

    pub fn of(&self, stack: StackId) -> &Digest {
        &self.digests[stack.0 as usize]
    }

    /// Innermost first.
    pub fn calls(&self, path: StackId) -> impl Iterator<Item = LocationId> + '_ {
        self.paths.frames(path)
    }
}
