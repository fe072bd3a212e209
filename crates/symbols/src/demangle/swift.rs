//! The qualified names of Swift 5 functions (docs/ABI/Mangling.rst in the Swift repository).
//!
//! A mangled name starts with its context and name and ends with its kind; the signature between them is not needed.
//! The crates that read it all compile the Swift project's C++, and we build with a C compiler alone. Any form that is
//! not understood here stays mangled.

const MOST_WORDS: usize = 26;

const STANDARD_TYPES: [(&str, &str); 13] = [
    ("Sa", "Array"),
    ("Sb", "Bool"),
    ("SD", "Dictionary"),
    ("Sd", "Double"),
    ("Sh", "Set"),
    ("Si", "Int"),
    ("Sl", "Collection"),
    ("Sq", "Optional"),
    ("SS", "String"),
    ("Ss", "Substring"),
    ("ST", "Sequence"),
    ("ScT", "Task"),
    ("ScM", "MainActor"),
];

/// How each kind of entity ends, what follows its name, and whether it has a name of its own.
const KINDS: [(&str, &str, bool); 9] = [
    ("F", "", true),
    ("vg", ".getter", true),
    ("vs", ".setter", true),
    ("vM", ".modify", true),
    ("vr", ".read", true),
    ("fC", ".init", false),
    ("fc", ".init", false),
    ("fD", ".deinit", false),
    ("fd", ".deinit", false),
];

pub fn demangle(name: &str) -> Option<String> {
    let body = name.strip_prefix("$s").or_else(|| name.strip_prefix("_$s")).filter(|body| body.is_ascii())?;
    // `TQ0_` and `TY0_` number the pieces of an async function.
    let body = numbered_suffix(body, "TQ").or_else(|| numbered_suffix(body, "TY")).map_or(body, |(rest, _)| rest);
    let closure = numbered_suffix(body, "fU");
    let mut parser = Parser { rest: body, words: Vec::new() };
    let (context, own_name) = parser.path()?;
    // A local function's name comes after its parent's, marked with `L_`.
    if parser.rest.contains("L_") {
        return None;
    }
    if let Some((parent, number)) = closure {
        let is_in_function = parser.rest.contains('F') && !parser.rest.contains("cfC") && !parser.rest.contains("cfc");
        let label = if parent.contains("fU") { "closure".into() } else { format!("closure #{number}") };
        return is_in_function.then_some(format!("{label} in {context}.{}", own_name?));
    }
    let (_, suffix, is_named) = KINDS.iter().find(|kind| parser.rest.trim_end_matches('Z').ends_with(kind.0))?;
    Some(if *is_named { format!("{context}.{}{suffix}", own_name?) } else { format!("{context}{suffix}") })
}

/// Splits off `marker` and an index: `_` is the first, `0_` the second.
fn numbered_suffix<'a>(text: &'a str, marker: &str) -> Option<(&'a str, u64)> {
    let (rest, index) = text.strip_suffix('_')?.rsplit_once(marker)?;
    Some((rest, if index.is_empty() { 1 } else { u64::from(index.parse::<u32>().ok()?) + 2 }))
}

struct Parser<'a> {
    rest: &'a str,
    /// The words of earlier identifiers, which later ones refer to by letter.
    words: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn at_identifier(&self) -> bool {
        self.rest.starts_with(|character: char| character.is_ascii_digit())
    }

    /// The module and the types around the entity, and the first identifier after them.
    fn path(&mut self) -> Option<(String, Option<String>)> {
        let mut context = match STANDARD_TYPES.iter().find(|(code, _)| self.eat(code)) {
            Some((_, name)) => format!("Swift.{name}"),
            None if self.eat("So") => "__C".into(),
            None if self.eat("s") => "Swift".into(),
            None => self.identifier()?,
        };
        loop {
            // An extension made in the type's own module, or in the standard library.
            if self.eat("AAE") || self.eat("sE") {
                continue;
            } else if !self.at_identifier() {
                // A constrained extension has a signature here, and the name only after it.
                return Some((context, None));
            }
            let name = self.identifier()?;
            // A private name is followed by its file's hash.
            if let Some(rest) = self.rest.strip_prefix("33_").and_then(|rest| rest.get(32..)?.strip_prefix("LL")) {
                self.rest = rest;
            }
            if ["C", "V", "O", "P"].iter().any(|kind| self.eat(kind)) {
                context = format!("{context}.{name}");
            } else if !self.eat("E") {
                let is_operator = ["oi", "op", "oP"].iter().any(|kind| self.rest.starts_with(kind));
                let is_constrained = self.rest.contains("lE");
                return (!is_operator && !is_constrained).then_some((context, Some(name)));
            }
        }
    }

    fn identifier(&mut self) -> Option<String> {
        // `00` starts Punycode.
        if self.rest.starts_with("00") {
            return None;
        }
        let mut has_references = self.eat("0");
        let mut name = String::new();
        loop {
            while let Some(letter) =
                self.rest.bytes().next().filter(|byte| has_references && byte.is_ascii_alphabetic())
            {
                name += self.words.get(usize::from(letter.to_ascii_lowercase() - b'a'))?;
                has_references = letter.is_ascii_lowercase();
                self.rest = &self.rest[1..];
                if name.len() > crate::text::LONGEST_NAME {
                    return None;
                }
            }
            if self.eat("0") {
                return Some(name);
            }
            name += self.literal()?;
            if !has_references {
                return Some(name);
            }
        }
    }

    /// A length and that many characters.
    fn literal(&mut self) -> Option<&'a str> {
        let (length, rest) = self.rest.split_at(self.rest.find(|character: char| !character.is_ascii_digit())?);
        let (literal, rest) = rest.split_at_checked(length.parse().ok()?)?;
        self.rest = rest;
        let bytes = literal.as_bytes();
        let mut start = None;
        for position in 0..=bytes.len() {
            let byte = bytes.get(position).copied().unwrap_or(b'_');
            let ends_word = || byte == b'_' || byte.is_ascii_uppercase() && !bytes[position - 1].is_ascii_uppercase();
            if let Some(first) = start.take_if(|_| ends_word())
                && position - first >= 2
                && self.words.len() < MOST_WORDS
            {
                self.words.push(&literal[first..position]);
            }
            if start.is_none() && byte != b'_' && !byte.is_ascii_digit() {
                start = Some(position);
            }
        }
        Some(literal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_functions_and_declines_other_forms() {
        for (mangled, expected) in [
            ("$s3App6WorkerC3run5limitSbSi_tF", Some("App.Worker.run")),
            ("$s3App6WorkerC4makeACyFZ", Some("App.Worker.make")),
            ("$s3App6WorkerC5countSivg", Some("App.Worker.count.getter")),
            ("$s3App6WorkerC4nameACSS_tcfC", Some("App.Worker.init")),
            ("$s3App6WorkerCfD", Some("App.Worker.deinit")),
            ("$s3App3runyyFyycfU0_", Some("closure #2 in App.run")),
            ("$s3App5fetchyyYaFTY0_", Some("App.fetch")),
            ("$s8Dispatch0A9SemaphoreC4waityyF", Some("Dispatch.DispatchSemaphore.wait")),
            ("$sSa6appendyyxnF", Some("Swift.Array.append")),
            ("$sSS3AppE4trimSSyF", Some("Swift.String.trim")),
            ("$s3App5outeryyF5innerL_yyF", None),
            ("$s3App6WorkerCMa", None),
            ("$s99999999999999999999999x", None),
        ] {
            assert_eq!(demangle(mangled).as_deref(), expected, "{mangled}");
        }
    }
}
