//! What the command line orders: the Secrets to fill, and the webhook that should trust them.

use std::str::FromStr;

use berth_runtime::flags::object_name;

#[derive(Clone, Debug, clap::Args)]
pub struct CertificateSpecs {
    /// The Secret that holds the CA, which is made if it is absent
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub ca_secret: String,

    /// A Secret to keep filled, with its certificate's DNS names and IP addresses. May be repeated
    #[arg(long = "certificate", value_name = "SECRET=NAME,NAME", required = true)]
    pub certificates: Vec<CertificateSpec>,

    /// The MutatingWebhookConfiguration that should trust the CA
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub webhook_configuration: Option<String>,
}

#[derive(Clone, Debug)]
pub struct CertificateSpec {
    pub secret: String,
    pub names: Vec<String>,
}

impl FromStr for CertificateSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (secret, names) = text.split_once('=').ok_or("expected SECRET=NAME,NAME")?;
        let secret = object_name(secret)?;
        let names: Vec<_> = names.split(',').map(|name| name.trim().to_ascii_lowercase()).collect();
        if !names.iter().all(|name| is_printable_word(name)) {
            return Err("expected DNS names or IP addresses");
        }
        Ok(Self { secret, names })
    }
}

fn is_printable_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
