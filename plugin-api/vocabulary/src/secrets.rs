//! Keeping passwords out of what is stored, shown or sent.

use std::cmp::Reverse;
use std::env;
use std::sync::LazyLock;

/// What stands in a secret's place.
pub const HIDDEN: &str = "***";
/// A shorter value, such as `true`, is more likely a switch, and occurs in texts by chance.
const SHORTEST_SECRET: usize = 6;

/// The values of this process's variables that have a secret's name, the longest first.
static SECRETS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let variables = env::vars_os().filter(|(name, _)| names_a_secret(&name.to_string_lossy()));
    let values = variables.filter_map(|(_, value)| value.into_string().ok());
    let mut secrets = Vec::from_iter(values.filter(|value| value.len() >= SHORTEST_SECRET));
    secrets.sort_by_key(|value| Reverse(value.len()));
    secrets
});

/// `text` with `***` for the passwords of URLs, and for the secrets that the shell may have put there.
pub fn without_secrets(text: &str) -> String {
    let hide = |text: String, secret: &String| text.replace(secret, HIDDEN);
    without_passwords(&SECRETS.iter().fold(text.to_owned(), hide))
}

/// Whether a variable or a URL's parameter of this name usually holds a secret.
fn names_a_secret(name: &str) -> bool {
    const ENDINGS: [&str; 8] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "apikey",
        "credential",
        "signature",
    ];
    const WORDS: [&str; 6] = ["key", "pass", "pwd", "sig", "auth", "credentials"];
    // The shell's own, for the working directory.
    name != "PWD"
        && name.to_lowercase().split(['_', '-']).any(|word| {
            WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending))
        })
}

/// `text` with `***` for the password of every URL in it, and for the tokens in their queries.
fn without_passwords(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| c.is_whitespace() || c == '"').unwrap_or(piece.len());
        let is_http = clean.ends_with("http") || clean.ends_with("https");
        clean += "://";
        clean += &without_tokens(&without_password(&piece[..end], is_http));
        clean += &piece[end..];
    }
    clean
}

/// `url` lacks its scheme.
fn without_password(url: &str, is_http: bool) -> String {
    let authority = &url[..url.find(['/', '?', '#']).unwrap_or(url.len())];
    // People leave a password's `/` or `#` unescaped, and it then looks like a port that isn't one.
    let is_port = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit())
            && text.trim_end_matches([',', ';', '\'', ')']).parse::<u16>().is_ok()
    };
    let is_cut = !authority.starts_with('[')
        && authority.split_once(':').is_some_and(|(_, port)| !is_port(port));
    let Some(at) = authority.rfind('@').or(url.rfind('@').filter(|_| is_cut)) else {
        return url.to_owned();
    };
    match url[..at].split_once(':') {
        Some((user, _)) => format!("{user}:{HIDDEN}{}", &url[at..]),
        // Git's hosts take a token in the user's place.
        None if is_http => format!("{HIDDEN}{}", &url[at..]),
        None => url.to_owned(),
    }
}

fn without_tokens(url: &str) -> String {
    let Some((place, query)) = url.split_once('?') else { return url.to_owned() };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, value)) if names_a_secret(name) => {
            let after = value.find('\'').map_or("", |quote| &value[quote..]);
            format!("{name}={HIDDEN}{after}")
        }
        _ => pair.to_owned(),
    };
    format!("{place}?{}", Vec::from_iter(query.split('&').map(hide)).join("&"))
}

#[cfg(test)]
mod tests {
    use super::without_passwords;

    #[test]
    fn passwords_are_hidden_and_the_rest_stays() {
        for (text, clean) in [
            ("uri=http://ada:pw@host:5000/a", "uri=http://ada:***@host:5000/a"),
            ("'s3://a:p@w@h' \"redis://:pw@h\"", "'s3://a:***@h' \"redis://:***@h\""),
            ("postgres://ada:p/w#1@host/db", "postgres://ada:***@host/db"),
            ("https://token@host/repo.git", "https://***@host/repo.git"),
            ("'http://h/?a=1&password=pw&api_key=k'", "'http://h/?a=1&password=***&api_key=***'"),
        ] {
            assert_eq!(without_passwords(text), clean);
        }
        for text in ["ssh://git@host/a", "http://host:80/@ada", "http://[::1]/a@b", "a@b: ://é"] {
            assert_eq!(without_passwords(text), text);
        }
    }
}
