//! Others' text, made fit for a log: bounded, and without credentials.

use std::{borrow::Cow, error::Error};

const MAX_MESSAGE: usize = 500;
const MAX_CAUSES: usize = 1500;
/// Longer than any name of a table or role, and shorter than a session token.
const SECRET_LENGTH: usize = 100;
/// A refused signature is explained by quoting the request, from one of these on.
const QUOTED_REQUEST: [&str; 6] = [
    "the canonical string",
    "x-amz-security-token",
    "authorization:",
    "credential=",
    "signature=",
    "bearer ",
];

/// An error and its sources.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    // `Display`, because the SDK's `Debug` prints returned items.
    let messages: Vec<String> = chain(error).map(|link| message(&link.to_string())).collect();
    cut(&messages.join(": "), MAX_CAUSES).into_owned()
}

fn message(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MAX_CAUSES)];
    let lower = start.to_ascii_lowercase();
    let end = QUOTED_REQUEST.iter().filter_map(|mark| lower.find(mark)).min();
    let kept = hide(cut(text, end.unwrap_or(MAX_CAUSES)).as_ref(), |word| {
        word.len() >= SECRET_LENGTH || is_jwt(word)
    });
    cut(&kept, MAX_MESSAGE).into_owned()
}

/// An actor is logged whole, to be given to `idempost inspect`, unless a token was used as its id.
pub(crate) fn actor(text: &str) -> Cow<'_, str> {
    if text.contains("eyJ") {
        return cut(&hide(text, is_jwt), MAX_CAUSES).into_owned().into();
    }
    cut(text, MAX_CAUSES)
}

fn is_jwt(word: &str) -> bool {
    word.find("eyJ").is_some_and(|start| word[start..].matches('.').count() >= 2)
}

fn hide(text: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && !"+/=_-.".contains(c);
    let pieces = text.split_inclusive(is_gap).flat_map(|piece| {
        let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
        [if is_secret(word) { "[hidden]" } else { word }, gap]
    });
    pieces.collect()
}

fn cut(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes)]).into()
}

/// Of a parser's complaint, only what cannot quote its input: a missing field's name, and the place.
pub(crate) fn unquoted(complaint: &str) -> String {
    let after = |mark, is_part: fn(char) -> bool| {
        let rest = complaint.rsplit_once(mark)?.1;
        Some(format!("{mark}{}", rest.split(|c| !is_part(c)).next()?))
    };
    let field = after("missing field `", |c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let place = [" at line ", " column "].map(|mark| after(mark, |c| c.is_ascii_digit()));
    let what = field.map_or("invalid".into(), |field| field + "`");
    message(&place.into_iter().flatten().fold(what, |text, part| text + &part))
}
