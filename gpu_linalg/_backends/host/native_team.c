/* Threads that work through ranges of rows together with the caller, and never need the GIL.
 *
 * The caller waits only for the threads that have joined its job. One that wakes late finds the work done.
 */

#define _GNU_SOURCE

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "native.h"

typedef void loop(void *work, struct task task);

struct job {
    loop *run;
    void *work;
    integer start, stop, step, seats;
    _Atomic integer next_task;
    _Atomic int *cores; /* by seat, where its thread was last seen */
    /* Guarded by the team's lock. */
    integer seats_taken, inside;
    struct job *next;
};

static struct team {
    pthread_mutex_t lock;
    pthread_cond_t has_work, job_left;
    struct job *first; /* of those that a thread may still join */
    integer size;
} team = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER, .job_left = PTHREAD_COND_INITIALIZER};

enum { NO_CORE = -1, STACK_BYTES = 1 << 21 };

static bool is_taken(const struct job *job, int core) {
    for (integer seat = 0; seat < job->seats; seat++)
        if (job->cores[seat] == core) return true;
    return false;
}

/* As in seating.py: a thread that shares a core with another of its job moves to the next free one. */
static void find_own_core(struct job *job, integer seat) {
    const int core = sched_getcpu();
    cpu_set_t allowed, only;
    job->cores[seat] = NO_CORE;
    if (core != NO_CORE && is_taken(job, core) && !sched_getaffinity(0, sizeof allowed, &allowed)) {
        for (int ahead = 1; ahead < CPU_SETSIZE; ahead++) {
            const int other = (core + ahead) % CPU_SETSIZE;
            if (!CPU_ISSET(other, &allowed) || is_taken(job, other)) continue;
            job->cores[seat] = other;
            CPU_ZERO(&only);
            CPU_SET(other, &only);
            if (!sched_setaffinity(0, sizeof only, &only)) sched_setaffinity(0, sizeof allowed, &allowed);
            return;
        }
    }
    job->cores[seat] = core;
}

static integer start_of(const struct job *job, integer index) { return job->start + index * job->step; }

/* The caller has seat 0, and is never moved. */
static void work_on(struct job *job, integer seat) {
    while (start_of(job, job->next_task) < job->stop) {
        if (seat) {
            find_own_core(job, seat);
        } else {
            job->cores[seat] = sched_getcpu();
        }
        const integer index = job->next_task++, start = start_of(job, index);
        if (start < job->stop) job->run(job->work, (struct task){start, least(start + job->step, job->stop), index, seat});
    }
}

/* The link that points to a job, or the null one at the end if it is not queued. */
static struct job **link_to(const struct job *job) {
    struct job **link = &team.first;
    while (*link && *link != job) link = &(*link)->next;
    return link;
}

static void close_to_others(const struct job *job) {
    struct job **link = link_to(job);
    if (*link) *link = job->next;
}

static void *serve(void *nothing) {
    pthread_setname_np(pthread_self(), "gpu_linalg-loop");
    pthread_mutex_lock(&team.lock);
    for (;;) {
        while (!team.first) pthread_cond_wait(&team.has_work, &team.lock);
        struct job *job = team.first;
        const integer seat = job->seats_taken++;
        if (job->seats_taken == job->seats) close_to_others(job);
        job->inside++;

        pthread_mutex_unlock(&team.lock);
        work_on(job, seat);
        pthread_mutex_lock(&team.lock);

        close_to_others(job);
        if (!--job->inside) pthread_cond_broadcast(&team.job_left);
    }
    return nothing;
}

/* As far as the system allows. A new thread inherits the mask, which leaves the signals to the program's own threads. */
static void grow_to(integer size) {
    pthread_attr_t settings;
    if (team.size >= size || pthread_attr_init(&settings)) return;
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    for (pthread_t thread; team.size < size && !pthread_create(&thread, &settings, serve, NULL);) team.size++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&settings);
}

static void forget_threads(void) {
    team = (struct team){
        .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER, .job_left = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void prepare_for_forks(void) { pthread_atfork(NULL, NULL, forget_threads); }

/* Run the loop on the rows from `start` up to `stop`, in tasks of `step` rows. On return no thread is still in one. */
void team_run(loop *run, void *work, integer start, integer stop, integer step, integer threads) {
    _Atomic int cores[threads];
    for (integer seat = 0; seat < threads; seat++) atomic_init(&cores[seat], seat ? NO_CORE : sched_getcpu());
    struct job job = {run, work, start, stop, step, threads, .cores = cores, .seats_taken = 1};

    pthread_mutex_lock(&team.lock);
    grow_to(threads - 1);
    if (threads > 1) *link_to(&job) = &job;
    const bool wants_all = threads > team.size;
    pthread_mutex_unlock(&team.lock);
    if (wants_all) pthread_cond_broadcast(&team.has_work);
    for (integer seat = 1; seat < threads && !wants_all; seat++) pthread_cond_signal(&team.has_work);

    work_on(&job, 0);

    pthread_mutex_lock(&team.lock);
    close_to_others(&job);
    while (job.inside) pthread_cond_wait(&team.job_left, &team.lock);
    pthread_mutex_unlock(&team.lock);
}
