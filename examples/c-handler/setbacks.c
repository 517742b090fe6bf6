// A handler in plain C: it stops the run once a number of validations have scored worse than the
// one before. This folder's experiment.toml says how to build it.

#include <math.h>
#include <orchestrator.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int allowed;
    // These two are its state.
    int setbacks;
    double previous;
} Counter;

static const OrchHost *host;

static OrchStr str(const char *text) { return (OrchStr){text, strlen(text)}; }

static void put_text(const OrchCall *call, uint32_t topic, const char *name, const char *text) {
    OrchRawValue value = {.size = sizeof value, .text = str(text)};
    call->put(call->context, topic, str(name), &value);
}

// The host's texts have no terminator.
static void get_text(const OrchCall *call, uint32_t topic, const char *name, char copy[64]) {
    const OrchRawValue *value = call->get(call->context, topic, str(name), 0);
    snprintf(copy, 64, "%.*s", value ? (int)value->text.len : 0, value ? value->text.ptr : "");
}

static void *fail(const OrchCall *call, const char *key, const char *message) {
    OrchFault fault = {.size = sizeof fault, .key = str(key), .message = str(message)};
    call->fail(call->context, &fault);
    return NULL;
}

static void *create(const OrchCall *call) {
    char json[64];
    int allowed = 0;
    get_text(call, ORCH_TOPIC_SETUP, "parameters", json);
    // For more parameters than this one, use a JSON library.
    if (sscanf(json, "{ \"allowed\" : %9d", &allowed) != 1 || allowed < 0)
        return fail(call, "allowed", "must be a whole number that is not negative");
    Counter *counter = malloc(sizeof *counter);
    if (!counter) return fail(call, "", "out of memory");
    *counter = (Counter){.allowed = allowed, .previous = INFINITY};
    put_text(call, ORCH_TOPIC_DECLARATION, "",
             "{\"subscriptions\": [{\"event\": \"phase_scored\", \"phase\": \"valid\"}]}");
    return counter;
}

static void destroy(void *counter, const OrchCall *call) {
    (void)call;
    free(counter);
}

static void on_event(void *instance, const OrchCall *call) {
    Counter *counter = instance;
    const OrchRawValue *loss = call->get(call->context, ORCH_TOPIC_METRIC, str("loss"), 0);
    if (!loss) return;
    counter->setbacks += loss->number > counter->previous;
    counter->previous = loss->number;
    OrchRawValue count = {.size = sizeof count, .number = counter->setbacks, .weight = 1};
    call->put(call->context, ORCH_TOPIC_METRIC, str("setbacks"), &count);
    if (counter->setbacks > counter->allowed) {
        host->log(host->context, ORCH_LEVEL_INFO, str("one setback too many"));
        call->put(call->context, ORCH_TOPIC_REQUEST, str("stop"), NULL);
    }
}

static void save_state(void *instance, const OrchCall *call) {
    const Counter *counter = instance;
    char text[64];
    // In hexadecimal, a float keeps every bit.
    snprintf(text, sizeof text, "%d %a", counter->setbacks, counter->previous);
    put_text(call, ORCH_TOPIC_STATE, "", text);
}

static void load_state(void *instance, const OrchCall *call) {
    Counter *counter = instance;
    char text[64];
    get_text(call, ORCH_TOPIC_STATE, "saved", text);
    if (sscanf(text, "%d %la", &counter->setbacks, &counter->previous) != 2)
        fail(call, "", "its saved state can't be read");
}

static void attach(const OrchHost *services) { host = services; }

static const OrchPlugin setbacks = {
    .size = sizeof setbacks,
    .kind = ORCH_KIND_HANDLER,
    .name = ORCH_STR("setbacks"),
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .save_state = save_state,
    .load_state = load_state,
};

static const OrchPlugin *const plugins[] = {&setbacks};

const OrchLibrary orchestrator_library = {
    .size = sizeof orchestrator_library,
    .major = ORCH_MAJOR,
    .minor = ORCH_MINOR,
    .plugin_count = 1,
    .plugins = plugins,
    .attach = attach,
};
