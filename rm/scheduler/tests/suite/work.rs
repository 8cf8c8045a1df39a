//! What an app asks for, and how its containers behave.

use std::time::Duration;

use clew_proto::v1::{Ask, Placement, Resources};

/// More than any model cluster holds.
pub const MANY: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Work {
    pub ask: Ask,
    pub life: Life,
}

#[derive(Clone, Copy, Debug)]
pub enum Life {
    /// One task that never ends.
    Service,
    /// One task of this length.
    Once(Duration),
    /// Tasks of this length, back to back, until the grant is taken back.
    Stream(Duration),
}

pub fn size(gib: u64, cpus: u64) -> Resources {
    Resources::new(gib << 10, cpus * 1000)
}

pub fn with_gpus(size: Resources, gpus: u32) -> Resources {
    Resources { named: [("gpu".into(), gpus)].into(), ..size }
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// Containers of 1 GiB and 1 CPU.
pub fn units(total: u64) -> Work {
    tasks(total, size(1, 1))
}

pub fn tasks(total: u64, size: Resources) -> Work {
    Work { ask: Ask { resources: Some(size), total, ..Ask::default() }, life: Life::Service }
}

impl Work {
    pub fn size(&self) -> &Resources {
        self.ask.resources.as_ref().unwrap()
    }

    pub fn lasting(self, length: Duration) -> Self {
        Self { life: Life::Once(length), ..self }
    }

    pub fn streaming(self, length: Duration) -> Self {
        Self { life: Life::Stream(length), ..self }
    }

    pub fn gang(mut self) -> Self {
        self.ask.gang = true;
        self
    }

    pub fn priority(mut self, priority: i32) -> Self {
        self.ask.priority = priority;
        self
    }

    pub fn avoiding(mut self, nodes: &[&str]) -> Self {
        self.ask.avoid = names(nodes);
        self
    }

    pub fn near(self, nodes: &[&str]) -> Self {
        self.placed(|it| it.nodes = names(nodes))
    }

    pub fn in_racks(self, racks: &[&str]) -> Self {
        self.placed(|it| it.racks = names(racks))
    }

    pub fn strictly(self) -> Self {
        self.placed(|it| it.strict = true)
    }

    pub fn requiring(self, constraints: &[&str]) -> Self {
        self.placed(|it| it.constraints = names(constraints))
    }

    pub fn excluding(self, nodes: &[&str]) -> Self {
        self.placed(|it| it.exclude = names(nodes))
    }

    fn placed(mut self, change: impl FnOnce(&mut Placement)) -> Self {
        change(self.ask.placement.get_or_insert_default());
        self
    }
}
