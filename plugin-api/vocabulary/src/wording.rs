//! Phrases that refusals share.

/// The choice that `word` is most likely a misspelling of.
pub fn nearest<'a, S: AsRef<str>>(word: &str, choices: &'a [S]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = choices.iter().map(|choice| {
        (strsim::jaro_winkler(&word, &choice.as_ref().to_lowercase()), choice.as_ref())
    });
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Names in backticks, cut short where there are too many to read.
pub fn listing<S: AsRef<str>>(names: &[S]) -> String {
    const MOST: usize = 24;
    let quoted: Vec<_> =
        names.iter().take(MOST).map(|name| format!("`{}`", name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        count if count > MOST => format!("{} and {} more", quoted.join(", "), count - MOST),
        _ => quoted.join(", "),
    }
}

/// Says that there is no `what` called `word`, and what there is.
pub fn unknown_name<S: AsRef<str>>(what: &str, word: &str, choices: &[S]) -> String {
    match nearest(word, choices) {
        Some(guess) => format!("unknown {what} `{word}`; did you mean `{guess}`?"),
        None => format!("unknown {what} `{word}`; known: {}", listing(choices)),
    }
}

/// `text` with the middle cut out of each line that is too long to read.
#[doc(hidden)]
pub fn abridged(text: &str) -> String {
    const KEPT_AT_EACH_END: usize = 1000;
    let shorten = |line: &str| match line.chars().count().saturating_sub(2 * KEPT_AT_EACH_END) {
        0..100 => line.to_owned(),
        cut => {
            let start: String = line.chars().take(KEPT_AT_EACH_END).collect();
            let end: String = line.chars().skip(KEPT_AT_EACH_END + cut).collect();
            format!("{start}… ({cut} more characters) …{end}")
        }
    };
    text.split_inclusive('\n').map(shorten).collect()
}

/// One of serde's messages, in the words of someone who writes TOML and not Rust.
pub fn in_plain_words(message: &str) -> String {
    const WORDS: [(&str, &str); 14] = [
        ("expected u8", "expected a whole number from 0 to 255"),
        ("expected u32", "expected a whole number that is not negative"),
        ("expected u64", "expected a whole number that is not negative"),
        ("expected usize", "expected a whole number that is not negative"),
        ("expected a nonzero u32", "expected a whole number of at least 1"),
        ("expected f32", "expected a number"),
        ("expected i64", "expected a whole number"),
        ("expected f64", "expected a number"),
        ("expected a boolean", "expected true or false"),
        ("expected a sequence", "expected a list"),
        ("invalid type: sequence", "invalid type: list"),
        ("invalid type: map", "invalid type: table"),
        ("invalid type: unit variant", "invalid type"),
        ("missing field", "missing key"),
    ];
    const BOUNDED: [&str; 2] = ["expected u32", "expected a nonzero u32"];
    let number =
        message.strip_prefix("invalid value: integer `").and_then(|rest| rest.split_once('`'));
    let is_large = number.is_some_and(|(number, _)| number.parse::<u64>().is_ok_and(|n| n > 0));
    let message = BOUNDED.iter().filter(|_| is_large).fold(message.to_owned(), |message, serde| {
        message.replace(serde, &format!("expected a whole number of at most {}", u32::MAX))
    });
    let plain = WORDS.iter().fold(message, |message, (serde, ours)| message.replace(serde, ours));
    match plain.split_once("expected struct ") {
        Some((found, _)) => format!("{found}expected a table"),
        None => plain,
    }
}
