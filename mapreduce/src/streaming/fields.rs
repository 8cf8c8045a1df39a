//! Parts of a key, named as for `sort -k`.

use anyhow::{Context, Result, bail};

use crate::proto::KeyField;

/// Reads options such as `-k2,2nr -k1`. A field with no letters of its own takes those given apart.
pub fn parse_key_fields(options: &str) -> Result<Vec<KeyField>> {
    let (mut fields, mut all) = (Vec::new(), KeyField { first: 1, ..KeyField::default() });
    let mut words = options.split_whitespace();
    while let Some(word) = words.next() {
        match word.strip_prefix("-k") {
            Some("") => fields.push(parse_field(words.next().unwrap_or_default())?),
            Some(field) => fields.push(parse_field(field)?),
            None => match word.strip_prefix('-').map(|letters| take_letters(letters, &mut all)) {
                Some("") => {}
                _ => bail!("{word:?} is not -k, -n or -r"),
            },
        }
    }
    for field in fields.iter_mut().filter(|field| !(field.numeric || field.reverse)) {
        (field.numeric, field.reverse) = (all.numeric, all.reverse);
    }
    Ok(if fields.is_empty() && (all.numeric || all.reverse) { vec![all] } else { fields })
}

fn parse_field(text: &str) -> Result<KeyField> {
    let mut field = KeyField::default();
    let mut position = |text: &str| {
        let text = take_letters(text, &mut field);
        let (number, character) = text.split_once('.').unwrap_or((text, "0"));
        number.parse().ok().filter(|number| *number > 0).zip(character.parse().ok())
    };
    let (from, to) = text.split_once(',').map_or((text, None), |(from, to)| (from, Some(to)));
    let positions = position(from).zip(to.map_or(Some((0, 0)), position));
    let ((first, first_char), (last, last_char)) =
        positions.with_context(|| format!("-k{text} is not of the form -k2,3 or -k2.1,2.4nr"))?;
    Ok(KeyField { first, first_char, last, last_char, ..field })
}

/// Gives what is before the letters.
fn take_letters<'a>(text: &'a str, field: &mut KeyField) -> &'a str {
    let start = text.trim_end_matches(['n', 'r']);
    field.numeric |= text[start.len()..].contains('n');
    field.reverse |= text[start.len()..].contains('r');
    start
}

/// Where the separator that ends field `number` begins.
#[inline]
pub fn nth_separator(line: &[u8], separator: &[u8], number: u32) -> Option<usize> {
    match (separator, number) {
        ([byte], 1) => memchr::memchr(*byte, line),
        ([byte], _) => memchr::memchr_iter(*byte, line).nth(number as usize - 1),
        _ => memchr::memmem::find_iter(line, separator).nth(number as usize - 1),
    }
}

/// Empty if the key is too short to have it.
pub fn select<'a>(key: &'a [u8], separator: &[u8], which: &KeyField) -> &'a [u8] {
    let start_of = |number| match number {
        1 => 0,
        _ => nth_separator(key, separator, number - 1).map_or(key.len(), |at| at + separator.len()),
    };
    let start = start_of(which.first) + which.first_char.saturating_sub(1) as usize;
    let end = match (which.last, which.last_char) {
        (0, _) => key.len(),
        (last, 0) => nth_separator(key, separator, last).unwrap_or(key.len()),
        (last, character) => key.len().min(start_of(last) + character as usize),
    };
    key.get(start..end).unwrap_or_default()
}

/// Appends bytes that sort as the field should, and that no other field's bytes start with.
pub fn append_sortable(field: &[u8], how: &KeyField, out: &mut Vec<u8>) {
    let start = out.len();
    if how.numeric {
        append_number(field, out);
    } else {
        field.iter().for_each(|&byte| if byte == 0 { out.extend([0, 1]) } else { out.push(byte) });
        out.extend([0, 0]);
    }
    if how.reverse {
        invert(&mut out[start..]);
    }
}

/// As `sort -n` reads one: a minus, digits and a fraction, of any length. Anything else is 0.
fn append_number(field: &[u8], out: &mut Vec<u8>) {
    fn digits(text: &[u8]) -> &[u8] {
        &text[..text.iter().take_while(|byte| byte.is_ascii_digit()).count()]
    }
    let field = field.trim_ascii_start();
    let unsigned = field.strip_prefix(b"-").unwrap_or(field);
    let whole = digits(unsigned);
    let fraction = unsigned[whole.len()..].strip_prefix(b".").map(digits).unwrap_or_default();
    let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
    let fraction =
        &fraction[..fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |at| at + 1)];
    let negative = unsigned.len() < field.len() && !(whole.is_empty() && fraction.is_empty());

    out.push(u8::from(!negative));
    let start = out.len();
    [&(whole.len() as u32).to_be_bytes(), whole, fraction, &[0]]
        .iter()
        .for_each(|it| out.extend(*it));
    if negative {
        invert(&mut out[start..]);
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

#[cfg(test)]
mod tests {
    use std::{io::Write, process::Command};

    use proptest::{collection::vec, prelude::*, sample, test_runner::RngSeed};

    use super::*;

    const FIELDS: [&str; 14] =
        ["", "0", "-0", "007", "7", "10", "-3", "-20", "1.5", "1.50", "-.5", "a", "a\0", "ab"];
    const OPTIONS: [&str; 8] = [
        "-k2,2",
        "-k2",
        "-k2,2n",
        "-k1,1r -k2,3",
        "-k 3,3nr -k1,1",
        "-k1.2,2.1",
        "-k2,2r",
        "-k4,4n",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keys_sort_as_the_sort_command_has_them(
            keys in vec(vec(sample::select(&FIELDS[..]), 1..4).prop_map(|it| it.join(":")), 1..40),
            options in sample::select(&OPTIONS[..]),
        ) {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            keys.iter().for_each(|key| writeln!(file, "{key}").unwrap());
            let mut sort = Command::new("sort");
            let sorted = sort.env("LC_ALL", "C").arg("-t:").args(options.split(' ')).arg(file.path()).output().unwrap();

            let (fields, mut keys) = (parse_key_fields(options).unwrap(), keys);
            keys.sort_by_cached_key(|key| {
                let mut sortable = Vec::new();
                fields.iter().for_each(|it| append_sortable(select(key.as_bytes(), b":", it), it, &mut sortable));
                [sortable, key.clone().into_bytes()].concat()
            });
            prop_assert_eq!(keys.join("\n") + "\n", String::from_utf8(sorted.stdout).unwrap());
        }
    }

    #[test]
    fn letters_apart_count_for_fields_without_any_and_mistakes_are_named() {
        let flags = |options| {
            Vec::from_iter(
                parse_key_fields(options).unwrap().iter().map(|it| (it.numeric, it.reverse)),
            )
        };
        assert_eq!(flags("-nr"), [(true, true)]);
        assert_eq!(flags("-n -k1r -k2"), [(false, true), (true, false)]);
        for options in ["-k0", "-k", "-k1,x", "-f", "2,2"] {
            assert!(
                parse_key_fields(options).unwrap_err().to_string().contains(options),
                "{options}"
            );
        }
    }
}
