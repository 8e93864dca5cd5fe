//! Finds the agent's binary and checks that an image could run it.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::CStr,
    path::{Path, PathBuf},
};

use elf::{ElfBytes, abi, endian::AnyEndian, to_str::e_machine_to_human_str};

use super::{
    Result,
    error::{IoContext, refuse},
    plan::Plan,
};

type Elf<'a> = ElfBytes<'a, AnyEndian>;

const USE_STATIC: &str = "pass the static guestd from scripts/package with --agent";

/// The agent that came with this program: in its package, or else beside it.
pub fn find_agent() -> Result<PathBuf> {
    find_agent_beside(&env::current_exe().doing("find", "/proc/self/exe")?)
}

pub(crate) fn find_agent_beside(program: &Path) -> Result<PathBuf> {
    let places = [program.with_file_name("../lib/guestd/guestd"), program.with_file_name("guestd")];
    match places.into_iter().find(|place| place.is_file()) {
        Some(agent) => Ok(agent),
        None => refuse!("there is no guestd beside {program:?}; {USE_STATIC}"),
    }
}

/// Refuses `agent`, read from `path`, unless it is a guestd that the image can run.
pub fn check_runs(plan: &mut Plan, path: &Path, agent: &[u8]) -> Result<()> {
    let Some(elf) = Elf::minimal_parse(agent).ok().filter(|_| contains(agent, "guestd.v1")) else {
        refuse!("{path:?} is not a Linux build of guestd; {USE_STATIC}");
    };
    if let Some(machine) = image_machine(plan)?.filter(|machine| *machine != elf.ehdr.e_machine) {
        let [ours, theirs] = [elf.ehdr.e_machine, machine]
            .map(|machine| e_machine_to_human_str(machine).unwrap_or("an unknown CPU"));
        refuse!("{path:?} is for {ours} but the image is for {theirs}; pass another with --agent");
    }
    match missing_dependency(plan, &elf)? {
        Some(missing) => refuse!("{path:?} needs {missing}, which the image lacks; {USE_STATIC}"),
        None => Ok(()),
    }
}

fn image_machine(plan: &mut Plan) -> Result<Option<u16>> {
    for program in ["/bin/sh", "/bin/busybox", "/usr/bin/env", "/sbin/init"] {
        if let Ok(elf) = Elf::minimal_parse(&plan.read(program)?.unwrap_or_default()) {
            return Ok(Some(elf.ehdr.e_machine));
        }
    }
    Ok(None)
}

/// The first thing that a dynamically linked agent would not find.
fn missing_dependency(plan: &mut Plan, elf: &Elf) -> Result<Option<String>> {
    let Some(loader) = loader(elf) else { return Ok(None) };
    if plan.node(loader)?.is_none() {
        return Ok(Some(loader.to_owned()));
    }
    let cpu = if elf.ehdr.e_machine == abi::EM_AARCH64 { "aarch64" } else { "x86_64" };
    let multiarch = format!("/lib/{cpu}-linux-gnu");
    for (library, versions) in needed_versions(elf).unwrap_or_default() {
        let places = [&multiarch, "/lib64", "/lib"]
            .map(|directory| ["", "/usr"].map(|prefix| format!("{prefix}{directory}/{library}")));
        let places: Vec<_> = places.as_flattened().iter().map(String::as_str).collect();
        let Some(place) = plan.first(&places)? else { return Ok(Some(library)) };
        let bytes = plan.read(place)?.unwrap_or_default();
        if let Some(version) = versions.iter().find(|name| !contains(&bytes, &format!("{name}\0")))
        {
            return Ok(Some(format!("{library} with {version}")));
        }
    }
    Ok(None)
}

fn loader<'a>(elf: &Elf<'a>) -> Option<&'a str> {
    let segment = elf.segments()?.iter().find(|segment| segment.p_type == abi::PT_INTERP)?;
    CStr::from_bytes_until_nul(elf.segment_data(&segment).ok()?).ok()?.to_str().ok()
}

/// The symbol versions that each library must define.
fn needed_versions(elf: &Elf) -> Option<BTreeMap<String, BTreeSet<String>>> {
    let (symbols, _) = elf.dynamic_symbol_table().ok()??;
    let versions = elf.symbol_version_table().ok()??;
    let mut needed = BTreeMap::<_, BTreeSet<_>>::new();
    for need in (0..symbols.len()).filter_map(|index| versions.get_requirement(index).ok()?) {
        if need.flags & abi::VER_FLG_WEAK == 0 {
            needed.entry(need.file.to_owned()).or_default().insert(need.name.to_owned());
        }
    }
    Some(needed)
}

fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
