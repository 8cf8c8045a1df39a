//! Amounts, in YARN's terms and in clew's.

use clew_proto::v1::Resources;

use crate::{
    fault::Fault,
    wire::{Resource, ResourceType, resource::Entry},
};

pub const MEMORY: &str = "memory-mb";
pub const VCORES: &str = "vcores";
/// YARN has two resources of its own beyond those, and names them with a prefix.
const PREFIXED: [&str; 2] = ["gpu", "fpga"];
const PREFIX: &str = "yarn.io/";

/// What containers may be asked for.
pub struct Sizing {
    /// Memory is rounded up to this, since frameworks count on the room that YARN's rounding gives.
    pub step_mib: u64,
    pub maximum: Resources,
}

impl Sizing {
    pub fn size(&self, asked: &Resource) -> Result<Resources, Fault> {
        let Self { step_mib, maximum } = self;
        let invalid = || {
            let Resource { memory_mib, vcores, .. } = asked;
            let why =
                format!("no node can give {memory_mib} MiB and {vcores} vcores; at most {maximum}");
            Fault::yarn("InvalidResourceRequest", why)
        };
        let memory = u64::try_from(asked.memory_mib).ok().filter(|&it| it <= maximum.memory_mib);
        let memory = memory.ok_or_else(invalid)?.max(1).next_multiple_of(*step_mib);
        let cpus = u64::try_from(asked.vcores).ok().filter(|&it| it <= vcores(maximum).max(1));
        let cpus = cpus.ok_or_else(invalid)?.max(1) * 1000;
        let mut size = Resources::new(memory.min(maximum.memory_mib), cpus.min(maximum.cpu_millis));
        for Entry { name, value } in &asked.entries {
            if let (false, Some(count @ 1..)) = ([MEMORY, VCORES].contains(&&**name), *value) {
                let name = name.strip_prefix(PREFIX).unwrap_or(name);
                size.named.insert(name.to_owned(), count.try_into().unwrap_or(u32::MAX));
            }
        }
        Ok(size)
    }
}

/// Always `Some`, as the fields that it fills must be there even for no amount.
pub fn to_yarn(amount: Option<&Resources>) -> Option<Resource> {
    let none = Resources::default();
    let amount = amount.unwrap_or(&none);
    let entry = |(name, &count): (&String, &u32)| Entry {
        name: yarn_name(name),
        value: Some(count.into()),
    };
    Some(Resource {
        memory_mib: amount.memory_mib as i64,
        vcores: vcores(amount).min(i32::MAX as u64) as i32,
        entries: amount.named.iter().map(entry).collect(),
    })
}

pub fn types(maximum: &Resources) -> Vec<ResourceType> {
    let named = maximum.named.keys().map(|name| (yarn_name(name), ""));
    let all = [(MEMORY.to_owned(), "Mi"), (VCORES.to_owned(), "")].into_iter().chain(named);
    all.map(|(name, units)| ResourceType { name, units: Some(units.into()), kind: Some(0) })
        .collect()
}

fn vcores(amount: &Resources) -> u64 {
    amount.cpu_millis / 1000
}

fn yarn_name(name: &str) -> String {
    format!("{}{name}", if PREFIXED.contains(&name) { PREFIX } else { "" })
}

#[test]
fn sizes_are_rounded_up_within_the_largest_node() {
    let sizing = Sizing { step_mib: 1024, maximum: Resources::new(3000, 2000) };
    let size = |memory_mib, vcores| sizing.size(&Resource { memory_mib, vcores, entries: vec![] });
    assert_eq!(size(0, 0), Ok(Resources::new(1024, 1000)));
    assert_eq!(size(1408, 2), Ok(Resources::new(2048, 2000)));
    assert_eq!(size(2049, 1), Ok(Resources::new(3000, 1000)));
    for refused in [size(3001, 1), size(-1, 1), size(1, 3), size(1, -1)] {
        assert!(refused.unwrap_err().class.ends_with("InvalidResourceRequestException"));
    }
    let gpus = Resources { named: [("gpu".into(), 2)].into(), ..Resources::new(1024, 1000) };
    let yarn = to_yarn(Some(&gpus)).unwrap();
    assert_eq!((&*yarn.entries[0].name, sizing.size(&yarn)), ("yarn.io/gpu", Ok(gpus)));
}
