#include "bulla/fog.h"

bool bulla_fog_topic_valid(const char *topic, bool filter)
{
    for (size_t i = 0; i < BULLA_FOG_TOPIC_SIZE; i++) {
        const char c = topic[i];

        if (!c)
            return i > 0;
        if (c < '!' || c > '~' || i == BULLA_FOG_TOPIC_SIZE - 1)
            return false;
        if (c == '+' || c == '#') {
            const bool starts_level = !i || topic[i - 1] == '/';
            const bool ends_level = !topic[i + 1] || (c == '+' && topic[i + 1] == '/');

            if (!filter || !starts_level || !ends_level)
                return false;
        }
    }
    return false;
}

static const char *level_end(const char *level)
{
    while (*level && *level != '/')
        level++;
    return level;
}

bool bulla_fog_topics_meet(const char *a, const char *b)
{
    for (;; a++, b++) {
        if (*a == '#' || *b == '#')
            return true;
        if (*a == '+' || *b == '+') {
            a = level_end(a);
            b = level_end(b);
        }
        /* As in MQTT, x/# matches x too. */
        if (!*a || !*b) {
            const char *rest = *a ? a : b;

            return !*rest || (rest[0] == '/' && rest[1] == '#');
        }
        if (*a != *b)
            return false;
    }
}
