#include "proxy/filter/package_age/dates.h"

#include "base/clock.h"
#include "base/table.h"

#include <pthread.h>

/* The key is a 64-bit hash whose secret no sandbox or registry knows. */
struct date {
    uint64_t key;
    int64_t published_ms, expires_ms;
};

/* Its pages take no memory until they are written. */
static struct date dates[DATES_KEPT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t key_of(uint64_t scope, struct slice release)
{
    uint64_t parts[] = {scope, table_hash(release)};
    return table_hash((struct slice){(const char *)parts, sizeof parts});
}

void dates_remember(uint64_t scope, struct slice release, int64_t published_ms)
{
    struct date date = {key_of(scope, release), published_ms, clock_ms() + DATE_LIFETIME_MS};
    pthread_mutex_lock(&lock);
    dates[date.key % DATES_KEPT] = date;
    pthread_mutex_unlock(&lock);
}

bool dates_recall(uint64_t scope, struct slice release, int64_t *published_ms)
{
    uint64_t key = key_of(scope, release);
    pthread_mutex_lock(&lock);
    struct date date = dates[key % DATES_KEPT];
    pthread_mutex_unlock(&lock);
    *published_ms = date.published_ms;
    return date.key == key && date.expires_ms > clock_ms();
}
