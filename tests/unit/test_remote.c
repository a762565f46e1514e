/* The pure parts of server/remote. No address here is ever connected to. */
#include <netdb.h>
#include <string.h>

#include "core/base/hash.h"
#include "server/remote/address.h"
#include "server/remote/s3.h"
#include "server/remote/s3_sign.h"
#include "server/remote/xml.h"
#include "tests/unit/support.h"

static void expect_public(const char *list, bool expected) {
    QD_AUTOFREE char *copy = qd_format("%s", list);
    char *rest = copy;
    for (const char *text; (text = strsep(&rest, " "));) {
        struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST};
        assert_int_equal(getaddrinfo(text, NULL, &hints, &found), 0);
        if (qd_address_is_public(found->ai_addr) != expected)
            fail_msg("%s is judged wrongly", text);
        freeaddrinfo(found);
    }
}

static void private_ranges_are_refused_to_their_edges(void **state) {
    (void)state;
    expect_public("0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 "
                  "127.0.0.1 127.255.255.255 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 "
                  "192.0.0.192 192.168.0.0 192.168.255.255 198.19.0.1 224.0.0.1 255.255.255.255 "
                  ":: ::1 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 "
                  "64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1",
                  false);
    expect_public("1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 "
                  "128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 "
                  "192.169.0.0 223.255.255.255 2001:4860::1 2606:4700::1",
                  true);
}

static void a_listed_host_matches_whole_labels_and_its_port(void **state) {
    (void)state;
    const char *list = "Store.lan, 10.0.0.5:9000,*.corp.example,::1";
    assert_true(qd_host_is_listed(list, "store.lan", "80"));
    assert_true(qd_host_is_listed(list, "10.0.0.5", "9000"));
    assert_true(qd_host_is_listed(list, "a.b.corp.example", "443"));
    assert_true(qd_host_is_listed(list, "[::1]", "80"));
    assert_false(qd_host_is_listed(list, "10.0.0.5", "900"));
    assert_false(qd_host_is_listed(list, "store.lan.example", "80"));
    assert_false(qd_host_is_listed(list, "notcorp.example", "443"));
    assert_false(qd_host_is_listed(NULL, "store.lan", "80"));
}

static void urls_are_refused_with_the_cure_and_without_their_secrets(void **state) {
    (void)state;
    static const struct {
        qd_url_use use;
        const char *url, *cure;
    } cases[] = {
        {QD_WEBHOOK, "http://a:hush@127.0.0.1/?hush", "--allow-host 127.0.0.1"},
        {QD_WEBHOOK, "http://2130706433/", "--allow-host"},
        {QD_WEBHOOK, "http://0x7f.1/", "--allow-host"},
        {QD_WEBHOOK, "HTTP://LocalHost/", "--allow-host"},
        {QD_WEBHOOK, "http://[::ffff:7f00:1]/", "--allow-host"},
        {QD_WEBHOOK, "http://a:hush@example.org:port/", "host and port"},
        {QD_WEBHOOK, "s3://bucket/key", "https://, http://"},
        {QD_DESTINATION, "https://example.org/", "s3://"},
        {QD_DESTINATION, "s3://a:hush@bucket/key", "s3://BUCKET/KEY"},
        {QD_DESTINATION, "s3://bucket/../other", "'..'"},
        {QD_CORPUS_SOURCE, "ftp://example.org/a", "hf://"},
        {QD_CORPUS_SOURCE, "s3://bucket/folder/", "one object"},
        {QD_CORPUS_SOURCE, "hf://datasets/org/repo", "PATH"},
        {QD_CORPUS_SOURCE, "hf://datasets/org/repo/%2e%2e/a", "'..'"},
        {QD_CHECKPOINT_SOURCE, "hf://org/repo?token=hush", "no query"},
        {QD_CHECKPOINT_SOURCE, "hf://org/repo@..", "hf://ORG/REPO"},
        {QD_CHECKPOINT_SOURCE, "hf://../api", "hf://ORG/REPO"},
        {QD_CHECKPOINT_SOURCE, "file:///models", "--import-root"},
    };
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        qd_error err;
        if (qd_remote_check(&(qd_remote){.s3_region = "r"}, cases[i].url, cases[i].use, &err))
            fail_msg("%s is accepted", cases[i].url);
        assert_int_equal(err.code, QD_INVALID);
        assert_mentions(&err, cases[i].cure);
        assert_null(strstr(err.message, "hush"));
    }
}

static void a_proxy_is_chosen_as_libcurl_chooses_it(void **state) {
    (void)state;
    const char *const read_first[] = {"http_proxy", "https_proxy", "no_proxy", "ALL_PROXY"};
    for (size_t i = 0; i < QD_COUNT(read_first); i++)
        unsetenv(read_first[i]);
    setenv("HTTP_PROXY", "ignored", 1);
    assert_null(qd_proxy_for("cdn.example", false));
    setenv("HTTPS_PROXY", "secure", 1);
    setenv("all_proxy", "general", 1);
    setenv("NO_PROXY", ".corp.example, lab.example,", 1);
    assert_string_equal(qd_proxy_for("cdn.example", true), "secure");
    assert_string_equal(qd_proxy_for("notlab.example", false), "general");
    assert_null(qd_proxy_for("corp.example", true));
    assert_null(qd_proxy_for("a.lab.example", true));
    setenv("no_proxy", "*", 1);
    assert_null(qd_proxy_for("cdn.example", true));
}

static void a_bucket_is_in_the_host_or_in_the_path(void **state) {
    (void)state;
    const struct {
        const char *region, *endpoint, *addressing, *name, *url;
    } cases[] = {
        {"eu-west-1", NULL, "auto", "models/a b+c/",
         "https://models.s3.eu-west-1.amazonaws.com/a%20b%2Bc/f"},
        {"eu-west-1", NULL, "auto", "my.models", "https://s3.eu-west-1.amazonaws.com/my.models/f"},
        {"eu-west-1", NULL, "path", "models", "https://s3.eu-west-1.amazonaws.com/models/f"},
        {"cn-north-1", NULL, "auto", "models", "https://models.s3.cn-north-1.amazonaws.com.cn/f"},
        {"us-isob-east-1", NULL, "auto", "m", "https://m.s3.us-isob-east-1.sc2s.sgov.gov/f"},
        {"r", "http://store.example:9000/", "auto", "m", "http://store.example:9000/m/f"},
        {"r", "http://store.example:9000", "virtual", "m/a", "http://m.store.example:9000/a/f"},
        {"r", "https://cwobject.com", "auto", "m", "https://m.cwobject.com/f"}};
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        const qd_remote remote = {.s3_region = cases[i].region,
                                  .s3_endpoint = cases[i].endpoint,
                                  .s3_addressing = cases[i].addressing};
        QD_S3_PLACE place = {0};
        qd_error err;
        assert_ok(qd_s3_locate(&place, &remote, cases[i].name, &err), &err);
        QD_AUTOFREE char *url = qd_s3_url(&place, "f");
        assert_string_equal(url, cases[i].url);
    }
}

static json_t *parse(const char *text) {
    return qd_xml_parse(text, strlen(text), "R");
}

static void xml_is_read_as_xml(void **state) {
    (void)state;
    json_auto_t *root = parse("<R xmlns='x'><!-- <K>no</K> --><In><K>no</K></In>"
                              "<K id='1'>&#233;&#x22;&amp;lt;<![CDATA[<a>]]></K><E/></R>");
    assert_string_equal(qd_xml_text(root, "K"), "é\"&lt;<a>");
    assert_string_equal(qd_xml_text(root, "E"), "");
    assert_null(qd_xml_text(root, "Absent"));
    const char *deep = "<R><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a/></a></a></a></a></a>"
                       "</a></a></a></a></a></a></a></a></a></a></R>";
    const char *faulty[] = {"", "<R><K>cut", "<Other/>", "<!DOCTYPE R [<!ENTITY a 'b'>]><R>&a;</R>",
                            deep};
    for (size_t i = 0; i < QD_COUNT(faulty); i++)
        assert_null(parse(faulty[i]));
}

/* The examples of Amazon S3's "Signature Calculations for the Authorization Header". */
static void signatures_equal_those_that_aws_publishes(void **state) {
    (void)state;
    const qd_remote remote = {.s3_region = "us-east-1",
                              .s3_access_key = "AKIAIOSFODNN7EXAMPLE",
                              .s3_secret_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    const char *cases[][2] = {
        {"lifecycle=", "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"},
        {"max-keys=2&prefix=J",
         "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"}};
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        QD_AUTOFREE char *url =
            qd_format("https://examplebucket.s3.amazonaws.com/?%s", cases[i][0]);
        QD_AUTOFREE char *expected = qd_format(
            "Authorization: AWS4-HMAC-SHA256 Credential=%s/20130524/us-east-1/s3/aws4_request,"
            "SignedHeaders=host;x-amz-content-sha256;x-amz-date,Signature=%s",
            remote.s3_access_key, cases[i][1]);
        struct curl_slist *headers = NULL;
        qd_s3_sign(&remote, "GET", url, qd_hash("", 0).hex, 1369353600, &headers);
        const struct curl_slist *last = headers;
        while (last->next)
            last = last->next;
        assert_string_equal(last->data, expected);
        curl_slist_free_all(headers);
    }
}

static void a_webhook_secret_has_24_to_64_bytes_of_base64(void **state) {
    (void)state;
    const struct {
        const char *end;
        int digits;
        bool valid;
    } cases[] = {{"", 32, true},   {"=", 43, true},  {"==", 86, true}, {"=", 31, false},
                 {"=", 87, false}, {"!", 35, false}, {"=A", 34, false}};
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        QD_AUTOFREE char *secret = qd_format("whsec_%0*d%s", cases[i].digits, 0, cases[i].end);
        assert_int_equal(qd_webhook_check_secret(secret, &(qd_error){0}), cases[i].valid);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(private_ranges_are_refused_to_their_edges),
        cmocka_unit_test(a_listed_host_matches_whole_labels_and_its_port),
        cmocka_unit_test(urls_are_refused_with_the_cure_and_without_their_secrets),
        cmocka_unit_test(a_proxy_is_chosen_as_libcurl_chooses_it),
        cmocka_unit_test(a_bucket_is_in_the_host_or_in_the_path),
        cmocka_unit_test(xml_is_read_as_xml),
        cmocka_unit_test(signatures_equal_those_that_aws_publishes),
        cmocka_unit_test(a_webhook_secret_has_24_to_64_bytes_of_base64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
