//! Tests the translation of URL options against the spellings of real clients.

use std::path::Path;

use super::*;

/// Returns the options that sqlx gets, decoded. `.` stands for the config's folder, which holds the
/// file `own.pem`.
fn translated(scheme: &str, options: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("own.pem"), "").unwrap();
    let variable = |name: &str| {
        variables
            .iter()
            .find(|(set, _)| *set == name)
            .map(|(_, value)| value.to_string())
    };
    let context = UrlContext {
        folder: folder.path(),
        ca_file: Some(Path::new("/node.pem")),
        variable: &variable,
    };
    let mut url = Url::parse(&format!("{scheme}://user@host/name?{options}")).unwrap();
    translate_options(&mut url, &context)?;
    let pairs = Vec::from_iter(
        url.query_pairs()
            .map(|(key, value)| format!("{key}={value}")),
    );
    Ok(pairs
        .join("&")
        .replace(folder.path().to_str().unwrap(), "."))
}

/// Each case is the expected result, and then spellings that are separated by white space.
#[track_caller]
fn assert_translated(scheme: &str, cases: &[(&str, &str)]) {
    for (expected, spellings) in cases {
        for spelling in spellings.split_whitespace() {
            assert_eq!(
                translated(scheme, spelling, &[]).as_deref(),
                Ok(*expected),
                "{spelling}"
            );
        }
    }
}

#[test]
fn the_spellings_of_postgres_clients_are_understood() {
    let cases = [
        ("sslmode=disable", "sslmode=disable ssl=false SSLMODE=Disabled sslmode=disable&sslrootcert=gone.pem"),
        ("sslmode=prefer", "& sslmode=prefer sslmode=allow channel_binding=prefer&gssencmode=disable"),
        (
            "sslmode=require",
            "sslmode=require sslMode=REQUIRED requiressl=1 ssl=require sslmode=no-verify ssl=true&sslmode=require
            ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
        ),
        ("sslmode=verify-ca&sslrootcert=/node.pem", "sslmode=verify-ca ssl-mode=VERIFY_CA"),
        (
            "sslmode=verify-full&sslrootcert=/node.pem",
            "sslmode=verify-full ssl=true ssl SSL=1 sslrootcert=system sslmode=verify-full&sslrootcert=system",
        ),
        (
            "sslmode=verify-ca&sslrootcert=./own.pem",
            "sslrootcert=own.pem sslmode=require&sslrootcert=./own.pem ssl-root-cert=own.pem ssl-ca=own.pem",
        ),
        ("sslmode=verify-full&sslrootcert=./own.pem", "sslrootcert=own.pem&sslmode=verify-full"),
        ("sslmode=prefer&sslcert=./own.pem&sslkey=./own.pem", "sslkey=own.pem&ssl-cert=own.pem"),
        (
            "host=/run/pg&application_name=a b&options[search_path]=x&password=p&q&sslmode=prefer",
            "host=/run/pg&ApplicationName=a%20b&options[search_path]=x&password=p%26q",
        ),
    ];
    assert_translated("postgres", &cases);
}

#[test]
fn the_spellings_of_mysql_and_mariadb_clients_are_understood() {
    let cases = [
        (
            "ssl-mode=DISABLED",
            "ssl-mode=DISABLED sslMode=disable SslMode=None useSSL=false ssl=0 tls=false skip-ssl ssl_disabled=True
            useSSL=false&allowPublicKeyRetrieval=true&verifyServerCertificate=false",
        ),
        ("ssl-mode=PREFERRED", "& ssl_mode=preferred tls=preferred requireSSL=false useSSL=true&sslMode=PREFERRED"),
        (
            "ssl-mode=REQUIRED",
            "ssl-mode=required sslmode=require sslMode=trust tls=skip-verify requireSSL=true
            useSSL=true&requireSSL=true&verifyServerCertificate=false useSsl=true&trustServerCertificate=true
            ssl&ssl-verify-server-cert=0",
        ),
        (
            "ssl-mode=VERIFY_CA&ssl-ca=/node.pem",
            "sslMode=VERIFY_CA sslMode=verify-ca SslMode=VerifyCA verifyServerCertificate=true ssl_verify_cert=true
            ssl=true&disableSslHostnameVerification=true ssl=true&ssl_verify_identity=false",
        ),
        (
            "ssl-mode=VERIFY_IDENTITY&ssl-ca=/node.pem",
            "ssl-mode=VERIFY_IDENTITY sslMode=verify-full ssl=true tls=true ssl-verify-server-cert
            ssl_verify_cert=true&ssl_verify_identity=true",
        ),
        (
            "ssl-mode=VERIFY_CA&ssl-ca=./own.pem",
            "ssl-ca=own.pem ssl_ca=own.pem sslca=(own.pem) sslMode=verify-ca&serverSslCert=own.pem",
        ),
        ("ssl-mode=REQUIRED&ssl-ca=./own.pem", "ssl-mode=REQUIRED&ssl-ca=own.pem"),
        ("ssl-mode=PREFERRED&ssl-cert=./own.pem&ssl-key=./own.pem", "ssl_cert=own.pem&ssl_key=own.pem"),
        (
            "socket=/run/my.sock&timezone=+08:00&charset=gbk&ssl-mode=PREFERRED",
            "socket=/run/my.sock&time-zone=%2B08:00&charset=gbk",
        ),
    ];
    assert_translated("mysql", &cases);
    assert_translated("mariadb", &cases);
    assert_translated("mysql", &[("ssl-mode=REQUIRED", "useSSL=true")]);
    assert_translated(
        "mariadb",
        &[("ssl-mode=VERIFY_IDENTITY&ssl-ca=/node.pem", "useSSL=true")],
    );
}

#[test]
fn the_variables_of_libpq_fill_in_what_a_postgres_url_leaves_open() {
    let mode = ("PGSSLMODE", "verify-full");
    let authorities = ("PGSSLROOTCERT", "/other.pem");
    let cases = [
        (
            "postgres",
            "",
            &[mode][..],
            "sslmode=verify-full&sslrootcert=/node.pem",
        ),
        (
            "postgres",
            "",
            &[("PGSSLMODE", "disable")],
            "sslmode=disable",
        ),
        (
            "postgres",
            "sslrootcert=own.pem",
            &[mode],
            "sslmode=verify-full&sslrootcert=./own.pem",
        ),
        ("postgres", "sslmode=disable", &[mode], "sslmode=disable"),
        ("postgres", "", &[mode, authorities], "sslmode=verify-full"),
        ("mysql", "", &[mode, authorities], "ssl-mode=PREFERRED"),
    ];
    for (scheme, options, variables, expected) in cases {
        assert_eq!(
            translated(scheme, options, variables).as_deref(),
            Ok(expected),
            "{options} {variables:?}"
        );
    }
}

#[test]
fn an_option_that_would_not_do_what_it_says_is_refused() {
    let cases = [
        (
            "mysql",
            "ssl-mdoe=REQUIRED",
            "`ssl-mdoe` is unknown; did you mean `ssl-mode`?",
        ),
        ("postgres", "slmode=require", "did you mean `sslmode`?"),
        (
            "mysql",
            "trustCertificateKeyStoreUrl=hunter2",
            "is unknown; remove it, or use one of ssl-mode, ssl-ca",
        ),
        ("mysql", "password=hunter2", "`password` is unknown"),
        ("postgres", "sslcrl=own.pem", "`sslcrl` is unknown"),
        ("postgres", "password=a&hunter2", "write & as %26"),
        (
            "mysql",
            "ssl-mode=hunter2",
            "`ssl-mode`: choose one of DISABLED, PREFERRED",
        ),
        (
            "postgres",
            "sslmode=verify",
            "choose one of disable, prefer",
        ),
        ("mysql", "useSSL=hunter2", "write true or false"),
        (
            "mysql",
            "verifyServerCertificate=hunter2",
            "write true or false",
        ),
        (
            "mysql",
            "useSSL=false&sslMode=REQUIRED",
            "no more than DISABLED, and one needs REQUIRED",
        ),
        ("postgres", "sslmode=require&sslmode=disable", "contradict"),
        (
            "postgres",
            "sslmode=require&sslrootcert=system",
            "one needs verify-full",
        ),
        ("postgres", "channel_binding=require", "not supported"),
        ("postgres", "sslfactory=hunter2", "no Java class"),
        ("postgres", "sslrootcert=~/root.crt", "~ is not expanded"),
        ("postgres", "sslrootcert=", "name a PEM file"),
        (
            "mysql",
            "ssl_ca=hunter2.pem",
            "names as `ssl-ca` does not exist",
        ),
    ];
    for (scheme, options, cause) in cases {
        let message = translated(scheme, options, &[]).unwrap_err();
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{options}: {message}"
        );
    }
}
