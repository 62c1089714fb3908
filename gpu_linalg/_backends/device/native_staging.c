/* A queue of copies between pageable memory and a device, which threads work off piece by piece without the GIL.
 *
 * native_staging.py starts the threads, owns all the memory, and supplies the driver's functions.
 */

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Each returns 0, or the code of an error. */
struct driver {
    int (*upload)(uint64_t target, const void *source, size_t nbytes, void *stream);
    int (*download)(void *target, uint64_t source, size_t nbytes, void *stream);
    int (*record)(void *event, void *stream);
    int (*synchronize)(void *event);
};

/* Pinned memory for one piece, and the event that follows its last use on the link. */
struct slot {
    char *buffer;
    void *event;
};

/* The bytes are gapless on the device. On the host they lie in runs, which start `stride` apart. */
struct copy {
    char *host;
    size_t run;
    ptrdiff_t stride;
    uint64_t device;
    size_t nbytes;
    size_t piece;
    void *stream;
    bool download;
    bool past_cache;
    /* The rest starts as zero, and is guarded by the queue's lock. */
    int error;
    int running;
    size_t taken;
    struct copy *next;
};

struct queue {
    struct driver driver;
    pthread_mutex_t lock;
    pthread_cond_t has_work, copy_ended;
    struct copy *first; /* of those that have pieces left to take */
    size_t threads;
    int dismissals;
};

const size_t staging_queue_bytes = sizeof(struct queue);

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* As memcpy, but straight to memory where the processor can. */
static void copy_past_cache(char *target, const char *source, size_t nbytes) {
#ifdef __SSE2__
    enum { LINE = 64, PAGE = 4096 };
    if (nbytes >= PAGE) {
        size_t head = -(uintptr_t)target % LINE;
        memcpy(target, source, head);
        target += head, source += head, nbytes -= head;
        for (; nbytes >= LINE; target += LINE, source += LINE, nbytes -= LINE) {
            /* The processor's own prefetching stops at the end of a page. */
            if (nbytes > PAGE) _mm_prefetch(source + PAGE, _MM_HINT_T1);
            for (size_t at = 0; at < LINE; at += sizeof(__m128i)) {
                _mm_stream_si128((__m128i *)(target + at), _mm_loadu_si128((const __m128i *)(source + at)));
            }
        }
        _mm_sfence();
    }
#endif
    memcpy(target, source, nbytes);
}

static void copy_on_host(const struct copy *copy, char *buffer, size_t start, size_t nbytes, bool past_cache) {
    ptrdiff_t index = (ptrdiff_t)(start / copy->run);
    for (size_t within = start % copy->run; nbytes; within = 0, index++) {
        char *host = copy->host + index * copy->stride + within;
        size_t length = smaller(copy->run - within, nbytes);
        char *target = copy->download ? host : buffer, *source = copy->download ? buffer : host;
        if (past_cache) {
            copy_past_cache(target, source, length);
        } else {
            memcpy(target, source, length);
        }
        buffer += length;
        nbytes -= length;
    }
}

static int move_piece(const struct driver *driver, const struct copy *copy, struct slot slot, size_t start,
                      bool at_an_end) {
    size_t nbytes = smaller(copy->piece, copy->nbytes - start);
    int error = driver->synchronize(slot.event);
    if (error) return error;
    if (copy->download) {
        error = driver->download(slot.buffer, copy->device + start, nbytes, copy->stream);
        if (!error) error = driver->record(slot.event, copy->stream);
        if (!error) error = driver->synchronize(slot.event);
        if (!error) copy_on_host(copy, slot.buffer, start, nbytes, copy->past_cache);
        return error;
    }
    /* A card reads slowly from a core's own cache. A piece has left that only if it waits while its thread fills another. */
    copy_on_host(copy, slot.buffer, start, nbytes, copy->past_cache || at_an_end);
    error = driver->upload(copy->device + start, slot.buffer, nbytes, copy->stream);
    return error ? error : driver->record(slot.event, copy->stream);
}

/* The link that points to a copy, or the null one at the end if it is not queued. */
static struct copy **link_to(struct queue *queue, const struct copy *copy) {
    struct copy **link = &queue->first;
    while (*link && *link != copy) link = &(*link)->next;
    return link;
}

static void withdraw(struct queue *queue, struct copy *copy) {
    struct copy **link = link_to(queue, copy);
    if (*link) *link = copy->next;
    copy->taken = copy->nbytes;
}

static bool has_ended(const struct copy *copy) { return copy->taken == copy->nbytes && !copy->running; }

static size_t bytes_left(const struct queue *queue) {
    size_t nbytes = 0;
    for (const struct copy *copy = queue->first; copy; copy = copy->next) nbytes += copy->nbytes - copy->taken;
    return nbytes;
}

void staging_open(struct queue *queue, const struct driver *driver) {
    *queue = (struct queue){.driver = *driver};
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->has_work, NULL);
    pthread_cond_init(&queue->copy_ended, NULL);
}

/* Work until dismissed, filling one slot while the others are on the link. */
void staging_serve(struct queue *queue, const struct slot *slots, size_t count) {
    size_t turn = 0;
    bool was_idle = true;
    pthread_mutex_lock(&queue->lock);
    queue->threads++;
    while (queue->first || !queue->dismissals) {
        struct copy *copy = queue->first;
        if (!copy) {
            pthread_cond_wait(&queue->has_work, &queue->lock);
            was_idle = true;
            continue;
        }
        size_t start = copy->taken;
        copy->taken += copy->piece;
        copy->running++;
        if (copy->taken >= copy->nbytes) withdraw(queue, copy);
        bool at_an_end = was_idle || bytes_left(queue) < queue->threads * copy->piece;
        was_idle = false;

        pthread_mutex_unlock(&queue->lock);
        int error = move_piece(&queue->driver, copy, slots[turn++ % count], start, at_an_end);
        pthread_mutex_lock(&queue->lock);

        if (error && !copy->error) {
            copy->error = error;
            withdraw(queue, copy);
        }
        copy->running--;
        if (has_ended(copy)) pthread_cond_broadcast(&queue->copy_ended);
    }
    queue->threads--;
    queue->dismissals--;
    pthread_mutex_unlock(&queue->lock);
}

/* So many threads leave, once no work is left. */
void staging_dismiss(struct queue *queue, int threads) {
    pthread_mutex_lock(&queue->lock);
    queue->dismissals += threads;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->has_work);
}

void staging_submit(struct queue *queue, struct copy *copy) {
    pthread_mutex_lock(&queue->lock);
    *link_to(queue, copy) = copy;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->has_work);
}

/* Whether the copy has ended, well or not, within that time. */
bool staging_wait(struct queue *queue, const struct copy *copy, int milliseconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += milliseconds * 1000000L;
    deadline.tv_sec += deadline.tv_nsec / 1000000000L;
    deadline.tv_nsec %= 1000000000L;

    pthread_mutex_lock(&queue->lock);
    int timed_out = 0;
    while (!has_ended(copy) && !timed_out) {
        timed_out = pthread_cond_timedwait(&queue->copy_ended, &queue->lock, &deadline);
    }
    bool ended = has_ended(copy);
    pthread_mutex_unlock(&queue->lock);
    return ended;
}

/* Skip the pieces not begun, and wait for the others. The copy need not have been submitted. */
void staging_abandon(struct queue *queue, struct copy *copy) {
    pthread_mutex_lock(&queue->lock);
    withdraw(queue, copy);
    while (copy->running) pthread_cond_wait(&queue->copy_ended, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}
