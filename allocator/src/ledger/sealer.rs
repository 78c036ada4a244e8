//! Between the pool's seal and its stored form, which also says whose it is.

use berth_objects::ledger::{self as schema, NodeAddressPool};
use berth_pool::{ObjectGeneration, Seal};

#[derive(Clone)]
pub struct Sealer {
    pub cluster: String,
    pub vpc: String,
}

impl Sealer {
    /// Marks the object as this cluster's, and seals it if there is a seal.
    pub fn stamp(&self, object: &mut NodeAddressPool, seal: Option<&Seal>) {
        object.spec.cluster = Some(self.cluster.clone());
        if let Some(status) = &mut object.status {
            status.seal = seal.map(|seal| self.encode(seal));
        }
    }

    fn encode(&self, seal: &Seal) -> schema::Seal {
        schema::Seal {
            uid: seal.edition.uid.to_string(),
            generation: seal.edition.generation,
            history: seal.history.to_string(),
            serial: i64::try_from(seal.serial).unwrap_or(i64::MAX),
            vpc: self.vpc.clone(),
        }
    }

    /// A seal that was made under another `--vpc-id` proves nothing, since its ENI is out of bounds now.
    pub fn decode(&self, stored: &schema::Seal) -> Option<Seal> {
        if stored.vpc != self.vpc {
            return None;
        }
        let edition = ObjectGeneration { uid: stored.uid.as_str().into(), generation: stored.generation };
        Some(Seal {
            edition,
            history: stored.history.as_str().into(),
            serial: stored.serial.try_into().ok()?,
        })
    }
}
