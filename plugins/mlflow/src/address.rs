//! Where the server is and how to log in, from `uri` and MLflow's own variables.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use orchestrator_plugin_base::{HIDDEN, Invalid};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderValue, Uri};

const URI: &str = "MLFLOW_TRACKING_URI";

pub struct Address {
    /// With no login in it, and no slash at its end.
    pub url: String,
    /// What messages call it. They are stored, so they hold no variable's value.
    pub shown: String,
    pub authorization: Option<HeaderValue>,
    /// What must not get into a message by way of an error.
    secrets: Vec<String>,
}

/// An empty one counts as unset, as it does for MLflow's client.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Address {
    pub fn new(uri: Option<String>) -> Result<Self, Invalid> {
        Self::with(uri, variable)
    }

    fn with(
        uri: Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Invalid> {
        let is_given = uri.is_some();
        let missing = || Invalid::new("uri", format!("is needed, since {URI} isn't set"));
        let text = uri.or_else(|| variable(URI)).ok_or_else(missing)?;
        let (url, host, login) = split(text.trim()).ok_or_else(|| {
            let subject = if is_given { String::new() } else { format!("isn't given, so {URI} ") };
            let wanted = "must be a tracking server's address, like `http://localhost:5000`";
            Invalid::new("uri", subject + wanted)
        })?;
        let login = login.or_else(|| {
            variable("MLFLOW_TRACKING_USERNAME").zip(variable("MLFLOW_TRACKING_PASSWORD"))
        });
        let mut secrets = if is_given { Vec::new() } else { vec![url.clone(), host] };
        let credential = match login {
            Some((user, password)) => {
                let both = BASE64_STANDARD.encode(format!("{user}:{password}"));
                secrets.extend([password, user]);
                Some(("Basic", both))
            }
            None => variable("MLFLOW_TRACKING_TOKEN").map(|token| ("Bearer", token.trim().into())),
        };
        let header = credential.as_ref().map(|(scheme, value)| format!("{scheme} {value}"));
        let authorization = header.map(HeaderValue::try_from).transpose().map_err(|_| {
            Invalid::new("", "MLFLOW_TRACKING_TOKEN has a character that no request can carry")
        })?;
        secrets.extend(credential.map(|(_, value)| value));
        secrets.retain(|secret| !secret.is_empty());
        // One may be a part of another.
        secrets.sort_by_key(|secret| usize::MAX - secret.len());
        let shown = if is_given { url.clone() } else { URI.to_owned() };
        Ok(Self { url, shown, authorization, secrets })
    }

    pub fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}

type Login = (String, String);

/// The URL without its login, its host, and that login.
fn split(text: &str) -> Option<(String, String, Option<Login>)> {
    let (scheme, rest) = text.split_once("://")?;
    let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(it, rest)| (Some(it), rest));
    let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
    let uri: Uri = url.parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?.to_owned();
    // `Uri` takes a port that is no number for none, and the request would go to port 80.
    let has_port = !uri.authority()?.as_str().ends_with(&host);
    let is_usable = ["http", "https"].contains(&scheme)
        && has_port == uri.port().is_some()
        && !url.contains(['?', '#']);
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let login = login.map(|both| both.split_once(':').unwrap_or((both, "")));
    is_usable.then(|| (url, host, login.map(|(user, password)| (decode(user), decode(password)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(variables: &[(&str, &str)]) -> Result<Address, Invalid> {
        Address::with(None, |name| {
            let own = name.strip_prefix("MLFLOW_TRACKING_")?;
            variables.iter().find(|(each, _)| *each == own).map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn a_login_in_the_address_goes_before_a_password_and_that_before_a_token() {
        let header = |variables: &[_]| address(variables).unwrap().authorization.unwrap();
        let (plain, token) = (("URI", "http://localhost"), ("TOKEN", "t0ken\n"));
        let (user, password) = (("USERNAME", "Aladdin"), ("PASSWORD", "open sesame"));
        assert_eq!(header(&[plain, token, user]), "Bearer t0ken");
        // The example of RFC 7617.
        let basic = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==";
        assert_eq!(header(&[plain, token, user, password]), basic);
        let inside = ("URI", "http://Aladdin:open%20sesame@localhost");
        assert_eq!(header(&[inside, token, user, ("PASSWORD", "other")]), basic);
    }

    #[test]
    fn no_message_holds_a_variables_value() {
        let found = address(&[("URI", "https://ann:p/w@d@localhost:8443/mlflow/")]).unwrap();
        assert_eq!((&*found.url, &*found.shown), ("https://localhost:8443/mlflow", URI));
        assert_eq!(found.without_secrets("ann, p/w@d, localhost"), "***, ***, ***");
        for bad in ["sqlite:///x.db", "databricks", "http://localhost:x", "http://localhost?a=b"] {
            let message = address(&[("URI", bad)]).err().unwrap().message;
            assert!(message.contains(URI) && !message.contains(bad), "{message}");
        }
    }
}
