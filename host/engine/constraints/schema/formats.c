/* The formats of strings. Each pattern matches only valid texts, and the usual ones among them. */
#include "reader.h"

#define HEX "[0-9a-fA-F]"

/* RFC 3339, from the year 1 and without leap seconds, which many readers refuse. */
#define YEAR "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|([0-9]{2}" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" CLOCK ")"

#define AMOUNT "[0-9]{1,9}"
#define HOURS "T(" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "S)"
#define DAYS "(" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "D)"
#define DURATION "P(" DAYS "(" HOURS ")?|" HOURS "|" AMOUNT "W)"

#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
/* At most `before` + 1 groups, two colons, and at most `after` + 1 more. */
#define SHORTENED(before, after)                                                                   \
    "|(" GROUP "(:" GROUP "){0," #before "})?::(" GROUP "(:" GROUP "){0," #after "})?"
#define IPV6                                                                                       \
    "(" GROUP "(:" GROUP "){7}|" GROUP "(:" GROUP "){6}::|::" GROUP "(:" GROUP                     \
    "){6}|::ffff:" IPV4 SHORTENED(0, 5) SHORTENED(1, 4) SHORTENED(2, 3) SHORTENED(3, 2)            \
        SHORTENED(4, 1) SHORTENED(5, 0) ")"

#define LABEL_END "([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define HOSTNAME "([a-zA-Z0-9]" LABEL_END "\\.)*[a-zA-Z]" LABEL_END
#define LABEL "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"
#define ATOM "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]{2,}"

/* RFC 3986. */
#define URI_TEXT(more) "([a-zA-Z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SEGMENTS "(/" URI_TEXT(":@") "*)*"
#define AUTHORITY "//(" URI_TEXT(":") "+@)?" URI_TEXT("") "*(:[0-9]{1,5})?" SEGMENTS
#define URI_END "(\\?" URI_TEXT(":@/?") "*)?(#" URI_TEXT(":@/?") "*)?"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]{0,31}:"
#define URI SCHEME "(" AUTHORITY "|/?" URI_TEXT(":@") "+" SEGMENTS ")" URI_END
#define RELATIVE                                                                                   \
    "(" AUTHORITY "|/(" URI_TEXT(":@") "+" SEGMENTS ")?|" URI_TEXT("@") "+" SEGMENTS ")?" URI_END

#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define BASE64(more) "([A-Za-z0-9" more "]{4})*([A-Za-z0-9" more "]{2}(==|[A-Za-z0-9" more "]=))?"
#define POINTER "(/([^~/]|~[01])*)*"

#define REGEX_ATOM                                                                                 \
    "([a-zA-Z0-9 "                                                                                 \
    "_@#%&=:;,<>/'\"!~.-]|\\\\[dwsDWS.*+?()\\[\\]{}|^$\\\\/]|\\[\\^?(a-z|A-Z|0-9|[a-zA-Z0-9_ "     \
    ".,:@])+-?\\])"
#define REGEX_TIMES "([*+?]\\??|\\{[0-9]{1,2},?\\})?"
#define REGEX_RUN "(" REGEX_ATOM REGEX_TIMES ")+"
#define REGEX                                                                                      \
    "\\^?(" REGEX_RUN "|\\((\\?:)?" REGEX_RUN "(\\|" REGEX_RUN ")*\\)" REGEX_TIMES "|\\|)*\\$?"

static const string_format formats[] = {
    {"date", DATE, 0, false},
    {"time", TIME, 0, false},
    {"date-time", DATE "T" TIME, 0, false},
    {"duration", DURATION, 0, false},
    {"email", EMAIL, 254, false},
    {"idn-email", EMAIL, 254, true},
    {"hostname", HOSTNAME, 253, false},
    {"idn-hostname", "(?!.*--)" HOSTNAME, 253, true},
    {"ipv4", IPV4, 0, false},
    {"ipv6", IPV6, 0, false},
    {"uri", URI, 8000, false},
    {"url", URI, 8000, false},
    {"iri", URI, 8000, true},
    {"uri-reference", URI "|" RELATIVE, 8000, false},
    {"iri-reference", URI "|" RELATIVE, 8000, true},
    {"uri-template", "([a-zA-Z0-9._~!$&()*+,;=:@/?#-]|\\{[a-zA-Z0-9_]+\\})*", 8000, true},
    {"uuid", UUID(HEX, HEX), 0, false},
    {"json-pointer", POINTER, 0, false},
    {"relative-json-pointer", "(0|[1-9]{1,9})(#|" POINTER ")", 0, false},
    {"regex", REGEX, 0, true},

    /* From OpenAPI and pydantic. */
    {"byte", BASE64("+/"), 0, false},
    {"base64", BASE64("+/"), 0, false},
    {"base64url", BASE64("_-"), 0, true},
    {"uuid1", UUID("1", "[89abAB]"), 0, false},
    {"uuid3", UUID("3", "[89abAB]"), 0, false},
    {"uuid4", UUID("4", "[89abAB]"), 0, false},
    {"uuid5", UUID("5", "[89abAB]"), 0, false},
    {"uuid7", UUID("7", "[89abAB]"), 0, false},
    {"ipvanyaddress", IPV4 "|" IPV6, 0, false},
    {"ipv4interface", IPV4 "/(3[0-2]|[12]?[0-9])", 0, false},
    {"name-email", EMAIL "|[a-zA-Z]+( [a-zA-Z]+)* <" EMAIL ">", 254, true},
    {"multi-host-uri", URI, 8000, false},
    {.name = "binary"},
    {.name = "password"},
    {.name = "path"},
    {.name = "file-path"},
    {.name = "directory-path"},
    {.name = "enum"},
};

const string_format *find_string_format(const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    return NULL;
}
