/* The engine's own thread. It takes one turn for each step, for as long as there are requests. */
#include "request.h"

/* A CPU is at full speed with this many tokens of a prompt, and any more would only keep those who
 * are generating waiting for longer. */
#define CPU_BUSY_BATCH 128

static bp_request *request_of(job *scheduled) {
    return (bp_request *)scheduled;
}

static void let_go(bp_request *request) {
    bp_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    request->stage = REQUEST_DONE;
    bool is_ours_to_free = request->is_abandoned;
    pthread_mutex_unlock(&engine->lock);

    if (is_ours_to_free)
        free_request(request);
}

static void drop_ended_requests(bp_engine *engine) {
    job *each = TAILQ_FIRST(&engine->planner.jobs);
    while (each) {
        job *next = TAILQ_NEXT(each, link);
        if (have_events_ended(&request_of(each)->events)) {
            leave_seat(&request_of(each)->drafted);
            request_of(each)->ring->is_taken = false;
            remove_job(&engine->planner, each);
            let_go(request_of(each));
        }
        each = next;
    }
}

/* Null if the queue is empty. */
static bp_request *take_from_queue(bp_engine *engine) {
    request_driver *driver = &engine->driver;
    pthread_mutex_lock(&engine->lock);
    bp_request *request = TAILQ_FIRST(&driver->queue);
    if (request) {
        TAILQ_REMOVE(&driver->queue, request, link);
        driver->queued_count--;
        engine->monitor.status.waiting++;
        request->stage = REQUEST_SCHEDULED;
    }
    pthread_mutex_unlock(&engine->lock);
    return request;
}

static void schedule_queued_requests(bp_engine *engine) {
    while (engine->planner.job_count < engine->report.sequences) {
        bp_request *request = take_from_queue(engine);
        if (!request)
            return;

        bp_error error;
        bp_status status = open_job(request, &error);
        if (status == BP_OK) {
            add_job(&engine->planner, &request->scheduled);
        } else {
            fail_events(&request->events, status, error.message);
            let_go(request);
        }
    }
}

/* From here until close_step, cancelling all of the step's requests interrupts it. */
static void open_step(bp_engine *engine) {
    step_plan *step = &engine->step;
    for (uint32_t i = 0; i < step->part_count; i++)
        begin_part(request_of(step->parts[i].owner), &step->parts[i]);
    update_monitor(engine);

    pthread_mutex_lock(&engine->lock);
    for (uint32_t i = 0; i < step->part_count; i++)
        request_of(step->parts[i].owner)->is_stepping = true;
    engine->driver.stepping_count = step->part_count;
    pthread_mutex_unlock(&engine->lock);
}

static void close_step(bp_engine *engine) {
    pthread_mutex_lock(&engine->lock);
    for (uint32_t i = 0; i < engine->step.part_count; i++)
        request_of(engine->step.parts[i].owner)->is_stepping = false;

    /* The interruption may have come too late, and mustn't hit the next step. */
    if (engine->driver.is_interrupting)
        bp_session_clear_cancel(bp_engine_session(engine));
    engine->driver.is_interrupting = false;
    pthread_mutex_unlock(&engine->lock);
}

static uint32_t results_wanted(const step_plan *step) {
    for (uint32_t i = 0; i < step->part_count; i++)
        if (request_of(step->parts[i].owner)->flags & BP_REQUEST_LOGITS)
            return GIVES_LOGITS;
    return GIVES_SHORTLISTS;
}

static void run_one_step(bp_engine *engine) {
    scheduler *planner = &engine->planner;
    step_plan *step = &engine->step;
    planner->limits.busy_batch = engine->runner->placed.is_on_cpu ? CPU_BUSY_BATCH : UINT32_MAX;
    make_guesses(engine);
    plan_step(planner, step);

    bp_error error;
    step_results results;
    open_step(engine);
    bp_status step_status = run_engine_step(engine, results_wanted(step), &results, &error);
    close_step(engine);
    if (step_status == BP_OK)
        take_snapshots(planner, step);

    /* A request outlives the loss of a device: the next step computes again what went with it. */
    for (uint32_t i = 0; i < step->part_count; i++) {
        bp_request *request = request_of(step->parts[i].owner);
        bp_status status = step_status;
        if (status == BP_OK)
            status = finish_part(request, &step->parts[i], &results, &error);
        if (status != BP_OK && status != BP_DEVICE_LOST)
            fail_events(&request->events, status, error.message);
    }
    send_announcements(&engine->herald);
}

static void fail_all_jobs(bp_engine *engine, bp_status status, const char *message) {
    job *each;
    TAILQ_FOREACH (each, &engine->planner.jobs, link)
        fail_events(&request_of(each)->events, status, message);
}

/* Returns whether any job is left. */
static bool serve_one_turn(bp_engine *engine) {
    drop_ended_requests(engine);
    schedule_queued_requests(engine);

    if (engine->planner.job_count) {
        bp_error error;
        bp_status status = load_runner(engine->runner, &error);
        if (status == BP_OK)
            run_one_step(engine);
        else
            fail_all_jobs(engine, status, error.message);
        drop_ended_requests(engine);
    }

    /* Nobody is left to hear of a failure, and the cache drops whatever it may have spoiled. */
    if (!engine->planner.job_count)
        (void)finish_steps(engine->runner, NULL);
    return engine->planner.job_count != 0;
}

/* False once the thread must stop. */
static bool wait_for_requests(bp_engine *engine) {
    request_driver *driver = &engine->driver;
    pthread_mutex_lock(&engine->lock);
    while (!driver->queued_count && !driver->must_stop)
        pthread_cond_wait(&driver->has_work, &engine->lock);

    bool goes_on = !driver->must_stop;
    pthread_mutex_unlock(&engine->lock);
    return goes_on;
}

static void *drive(void *argument) {
    bp_engine *engine = argument;
    bool has_jobs = false;
    while (has_jobs || wait_for_requests(engine)) {
        take_turn(engine);
        has_jobs = serve_one_turn(engine);
        end_turn(engine);
    }
    return NULL;
}

bp_status start_driver(bp_engine *engine, bp_error *error) {
    TRY(start_announcer(&engine->herald, error));
    if (!engine->driver.is_started)
        TRY(start_thread(&engine->driver.thread, drive, engine, error));
    engine->driver.is_started = true;
    return BP_OK;
}

void stop_driver(bp_engine *engine) {
    if (!engine->driver.is_started)
        return;

    pthread_mutex_lock(&engine->lock);
    engine->driver.must_stop = true;
    pthread_cond_signal(&engine->driver.has_work);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->driver.thread, NULL);
}
