//! Lists of hosts: `a,b`, Slurm's `gpu[01-16,20]`, and hostfiles.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

const MOST_HOSTS: usize = 100_000;
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_NAME: usize = 255;

/// A name that is safe to hand to any program: it cannot be an option, and means nothing to a shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(String);

impl Host {
    fn new(name: String) -> anyhow::Result<Self> {
        let is_safe = |character: char| character.is_ascii_alphanumeric() || "._-@:/%".contains(character);
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric() || "_:".contains(first));
        ensure!(
            is_name && name.len() <= LONGEST_NAME && name.chars().all(is_safe),
            "`{name:.60}` is not a host's name; use letters, digits and . _ - @ : / %, starting with a letter or digit"
        );
        Ok(Self(name))
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    pub list: Vec<Host>,
    /// The hostfile that they came from.
    pub file: Option<PathBuf>,
}

/// The value of `--hosts`: a list, `@FILE`, or the path of a file that exists.
pub fn parse(argument: &str) -> Result<Hosts, String> {
    let is_path = argument.starts_with(['/', '.']) || Path::new(argument).is_file();
    let hosts = match argument.strip_prefix('@').or(is_path.then_some(argument)) {
        Some(path) => read_file(path).with_context(|| format!("hostfile {path}")),
        None => from_list(argument),
    };
    hosts.map_err(|error| report::terminal::Text(&format!("{error:#}")).to_string())
}

pub fn from_list(list: &str) -> anyhow::Result<Hosts> {
    let mut hosts = Vec::new();
    add_list(list, &mut hosts)?;
    distinct(hosts)
}

fn read_file(path: &str) -> anyhow::Result<Hosts> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_string(&mut text).context("it must be UTF-8 text")?;
    ensure!(text.len() as u64 <= LARGEST_FILE, "it is larger than 16 MiB");
    Ok(Hosts { file: Some(path.into()), ..from_file(&text)? })
}

/// One host or list to a line, as Open MPI, MPICH, DeepSpeed and pdsh write them.
fn from_file(text: &str) -> anyhow::Result<Hosts> {
    let mut hosts = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        // What follows the names is `slots=8`, `slots = 8` or a bare count.
        let line = line.split('#').next().unwrap_or_default();
        let names = match line.split_once('=').and_then(|(start, _)| start.trim().rsplit_once(char::is_whitespace)) {
            Some((names, _setting)) => names,
            None => line,
        };
        let is_count = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
        let names = names.split_whitespace().enumerate().filter(|&(place, word)| place == 0 || !is_count(word));
        // MPICH writes the count as `host:8`; an IPv6 address has more colons than one.
        let names =
            names.map(|(_, word)| word.split_once(':').filter(|parts| is_count(parts.1)).map_or(word, |parts| parts.0));
        add_list(&names.collect::<Vec<_>>().join(" "), &mut hosts).with_context(|| format!("line {}", index + 1))?;
    }
    distinct(hosts)
}

fn distinct(mut hosts: Vec<Host>) -> anyhow::Result<Hosts> {
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert(host.0.to_ascii_lowercase()));
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(Hosts { list: hosts, file: None })
}

fn add_list(list: &str, hosts: &mut Vec<Host>) -> anyhow::Result<()> {
    let mut in_brackets = false;
    let ends_name = |character: char| {
        in_brackets = character == '[' || (in_brackets && character != ']');
        !in_brackets && (character == ',' || character.is_whitespace())
    };
    for pattern in list.split(ends_name).filter(|pattern| !pattern.is_empty()) {
        for name in expand(pattern, MOST_HOSTS - hosts.len())? {
            hosts.push(Host::new(name)?);
        }
    }
    Ok(())
}

/// `r[1-2]n[08-10]` gives six names; a range keeps the width of its first number.
fn expand(pattern: &str, room: usize) -> anyhow::Result<Vec<String>> {
    let too_many = || format!("more than {MOST_HOSTS} hosts");
    ensure!(room > 0, too_many());
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, inside)) = rest.split_once('[') {
        let Some((ranges, after)) = inside.split_once(']') else { bail!("`{pattern:.60}` lacks a closing ]") };
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let ends = first.parse::<u32>().ok().zip(last.parse::<u32>().ok()).filter(|(first, last)| first <= last);
            let (from, to) = ends.with_context(|| format!("`{range:.60}` is not a range such as 1-4 or 08-16"))?;
            ensure!((numbers.len() + (to - from) as usize + 1) * names.len() <= room, too_many());
            ensure!(names[0].len() + before.len() + first.len() <= LONGEST_NAME, "`{pattern:.60}` is too long");
            numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
        }
        names =
            names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{before}{number}"))).collect();
        rest = after;
    }
    ensure!(rest.len() <= LONGEST_NAME, "`{pattern:.60}` is too long");
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn names(hosts: anyhow::Result<Hosts>) -> String {
        hosts.unwrap().list.iter().map(Host::name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ranges_expand_as_slurm_does() {
        assert_eq!(names(from_list("gpu[08-10,3], login,me@10.0.0.1")), "gpu08 gpu09 gpu10 gpu3 login me@10.0.0.1");
        assert_eq!(names(from_list("r[1-2]n[9-10].ib")), "r1n9.ib r1n10.ib r2n9.ib r2n10.ib");
    }

    #[test]
    fn hostfiles_are_read_as_people_save_them() {
        let text =
            "\u{feff}# the job\r\n\r\n a slots=8 max_slots=8\r\nb\tSLOTS = 4 # spare\r\nA\nc:8\nd 4\re[1-2],f\nfe80::1";
        assert_eq!(names(from_file(text)), "a b c d e1 e2 f fe80::1");
        assert!(format!("{:#}", from_file("a\n\nb;c\n").unwrap_err()).starts_with("line 3: `b;c`"));
    }

    #[test]
    fn what_is_not_a_name_is_refused() {
        for list in ["", "-oProxyCommand=x", "a;b", "$(x)", "a'b", "a[", "a[2-1]", "a[x]", "a]", "n[0-4000000000]"] {
            assert!(from_list(list).is_err(), "{list}");
        }
        assert!(from_list("a[1-999]b[1-999]").unwrap_err().to_string().contains("more than 100000"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_gives_safe_names_or_an_error(text in r"([a0-9é,:=#;$ \r\n-]|\[[0-9](-[0-9])?\]|\[|\]){0,12}") {
            for host in from_file(&text).into_iter().chain(from_list(&text)).flat_map(|hosts| hosts.list) {
                prop_assert!(!host.0.starts_with('-') && !host.0.contains([';', '$', ' ', '[', '#', '\n']));
            }
        }
    }
}
