//! What access a request needs, by its path.
//!
//! Whatever is not listed here is refused. So a service that is added to the server stays closed
//! until it has a rule.

use berth_proto::SERVICE as ALLOCATOR;
use tonic_health::pb::health_server::SERVICE_NAME as HEALTH;
use tonic_reflection::pb::v1::server_reflection_server::SERVICE_NAME as REFLECTION_V1;
use tonic_reflection::pb::v1alpha::server_reflection_server::SERVICE_NAME as REFLECTION_V1ALPHA;

#[derive(Debug, PartialEq, Eq)]
pub enum Access {
    /// Anyone may call, even without a token.
    Open,
    /// Any valid token will do.
    AnyToken,
    /// The token's user must have the right to call this method of the allocator.
    Right(String),
    /// Nobody may call.
    Refused,
}

pub fn needed_for(path: &str) -> Access {
    let Some(Route { service, method }) = Route::parse(path) else { return Access::Refused };
    match service {
        HEALTH => Access::Open,
        REFLECTION_V1 | REFLECTION_V1ALPHA => Access::AnyToken,
        ALLOCATOR => Access::Right(method.to_owned()),
        _ => Access::Refused,
    }
}

struct Route<'a> {
    service: &'a str,
    method: &'a str,
}

impl<'a> Route<'a> {
    /// Accepts only `/SERVICE/METHOD`, where the method is one protobuf identifier.
    fn parse(path: &'a str) -> Option<Self> {
        let (service, method) = path.strip_prefix('/')?.split_once('/')?;
        let is_identifier = method.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if method.is_empty() || !is_identifier {
            return None;
        }
        Some(Self { service, method })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_checks_are_open() {
        assert_eq!(needed_for("/grpc.health.v1.Health/Check"), Access::Open);
        assert_eq!(needed_for("/grpc.health.v1.Health/Watch"), Access::Open);
    }

    #[test]
    fn both_versions_of_reflection_take_any_valid_token() {
        for version in ["v1", "v1alpha"] {
            let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
            assert_eq!(needed_for(&path), Access::AnyToken, "{path}");
        }
    }

    #[test]
    fn a_method_of_the_allocator_needs_the_right_of_its_own_name() {
        for method in ["AssignAddress", "ListPools", "WatchPools", "FromALaterRelease"] {
            let path = format!("/berth.v1.Allocator/{method}");
            assert_eq!(needed_for(&path), Access::Right(method.to_owned()));
        }
    }

    #[test]
    fn a_service_without_a_rule_is_refused() {
        for path in ["/berth.v1.Admin/ListPools", "/grpc.channelz.v1.Channelz/GetServers"] {
            assert_eq!(needed_for(path), Access::Refused, "{path}");
        }
    }

    #[test]
    fn a_service_whose_name_is_nearly_right_is_refused() {
        let paths = [
            "/berth.v1.AllocatorAdmin/ListPools",
            "/berth.v2.Allocator/ListPools",
            "/berth.v1.allocator/ListPools",
            "/x.berth.v1.Allocator/ListPools",
            "/grpc.health.v1.HealthAdmin/Check",
            "/grpc.health.v2.Health/Check",
            "/grpc.reflection.v1.ServerReflectionAdmin/ServerReflectionInfo",
            "/grpc.reflection.v2.ServerReflection/ServerReflectionInfo",
        ];
        for path in paths {
            assert_eq!(needed_for(path), Access::Refused, "{path}");
        }
    }

    #[test]
    fn a_path_that_is_not_one_service_and_one_method_is_refused() {
        let paths = [
            "",
            "/",
            "/berth.v1.Allocator",
            "/berth.v1.Allocator/",
            "berth.v1.Allocator/ListPools",
            "//berth.v1.Allocator/ListPools",
            "/berth.v1.Allocator//ListPools",
            "/berth.v1.Allocator/ListPools/",
            "/berth.v1.Allocator/*",
            "/berth.v1.Allocator/List%50ools",
            "/grpc.health.v1.Health/",
            "/grpc.health.v1.Health/../berth.v1.Allocator/FreeAddress",
        ];
        for path in paths {
            assert_eq!(needed_for(path), Access::Refused, "{path:?}");
        }
    }
}
