//! Decides whether a managed Node needs a RegisterNode call.

use berth_proto::Refusal;
use berth_proto::v1::{self, Phase, Pool, Reason, RegisterNodeResponse, Settings};
use berth_runtime::backoff::Failure;

#[derive(Debug, PartialEq)]
pub enum Registration {
    /// No call is needed. This is what one would reply.
    Current(RegisterNodeResponse),
    /// The pool lists the Node, but has other settings or another policy.
    Outdated,
    /// The instance has no pool, a draining one, or one that does not list the Node.
    Missing,
}

impl Registration {
    /// `pool` is that of the Node's instance, and `settings` are those in force, under `policy`.
    pub fn of(node: &v1::Node, pool: Option<&Pool>, settings: Settings, policy: &str) -> Self {
        let Some(pool) = pool else { return Self::Missing };
        if pool.phase() == Phase::Draining || !pool.nodes.contains(node) {
            return Self::Missing;
        }
        if pool.settings != Some(settings) || pool.policy != policy {
            return Self::Outdated;
        }
        Self::Current(RegisterNodeResponse {
            capacity: pool.limit(),
            mode: pool.mode,
            instance_type: pool.instance_type.clone(),
        })
    }
}

/// A denial by IAM counts as passing: it keeps every new node waiting, so a mended policy must be noticed soon.
pub fn failure(status: &tonic::Status) -> Failure {
    match Refusal::of(status).map(|refusal| refusal.reason) {
        Some(Reason::InstanceNotFound | Reason::InstanceUnsupported | Reason::NodeNotManaged) => {
            Failure::Lasting
        }
        _ => Failure::Passing,
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::Mode;

    use super::*;
    use crate::fixtures::{identity, pool, pool_in, settings};

    fn in_pool(pool: &Pool) -> Registration {
        Registration::of(&identity(), Some(pool), settings(Mode::Secondary), "")
    }

    fn current_with_single_addresses() -> Registration {
        let instance_type = "m4.large".to_owned();
        Registration::Current(RegisterNodeResponse {
            capacity: 9,
            mode: Mode::Secondary.into(),
            instance_type,
        })
    }

    #[test]
    fn a_node_that_its_pool_lists_with_the_same_settings_needs_no_call() {
        assert_eq!(in_pool(&pool()), current_with_single_addresses());
        assert_eq!(in_pool(&pool_in(Phase::Adopting)), current_with_single_addresses());
    }

    #[test]
    fn a_node_with_no_pool_or_a_draining_one_is_registered_anew() {
        assert_eq!(Registration::of(&identity(), None, settings(Mode::Secondary), ""), Registration::Missing);
        assert_eq!(in_pool(&pool_in(Phase::Draining)), Registration::Missing);
    }

    #[test]
    fn a_node_is_registered_anew_if_its_pool_lists_only_an_earlier_one_of_its_name() {
        let earlier = v1::Node { uid: "earlier-uid".to_owned(), ..identity() };
        assert_eq!(in_pool(&Pool { nodes: vec![earlier], ..pool() }), Registration::Missing);
    }

    #[test]
    fn another_mode_or_target_needs_a_call() {
        let warmer = Settings { warm_ip_target: Some(5), ..settings(Mode::Secondary) };
        for changed in [settings(Mode::Prefix), warmer] {
            assert_eq!(Registration::of(&identity(), Some(&pool()), changed, ""), Registration::Outdated);
        }
        assert_eq!(in_pool(&Pool { policy: "earlier".to_owned(), ..pool() }), Registration::Outdated);
    }

    #[test]
    fn a_pool_that_cannot_use_the_prefixes_it_was_asked_for_needs_no_further_call() {
        let prefixes = settings(Mode::Prefix);
        let fell_back = Pool { settings: Some(prefixes), ..pool() };
        assert_eq!(
            Registration::of(&identity(), Some(&fell_back), prefixes, ""),
            current_with_single_addresses()
        );
    }
}
