//! Arithmetic on amounts of resources, which a status may leave out.

use clew_proto::v1::Resources;

/// `part` as a fraction of `whole`, or 0 if there is no whole.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Memory in MiB, and thousandths of a CPU.
pub fn amounts(resources: &Option<Resources>) -> [u64; 2] {
    resources.as_ref().map_or([0; 2], |it| [it.memory_mib, it.cpu_millis])
}

/// The [`share`] of memory, and that of CPU.
pub fn shares(part: &Option<Resources>, whole: &Option<Resources>) -> [f64; 2] {
    let (part, whole) = (amounts(part), amounts(whole));
    [0, 1].map(|kind| share(part[kind], whole[kind]))
}
